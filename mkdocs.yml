site_name: KernelSight
site_description: What your GPU is doing, moment by moment, and what to fix first.
site_dir: build/site
# Links end in .html, so that the built site also opens from a folder.
use_directory_urls: false
strict: true

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  # It would load the highlighter from another host.
  highlightjs: false
  navigation_depth: 2

extra_css: [site.css]
hooks: [tools/mkdocs_hooks.py]
markdown_extensions:
  - toc: {permalink: true}

nav:
  - Overview: index.md
  - tutorial.md
  - Guides to profiling:
      - guides/recording.md
      - guides/doctor.md
      - guides/report.md
      - guides/html-report.md
      - guides/html-views.md
      - guides/query.md
      - guides/prediction.md
      - guides/efficiency.md
      - guides/lines.md
      - guides/memory.md
      - guides/collectives.md
      - guides/importing.md
      - guides/diff.md
      - guides/watch.md
      - guides/python.md
  - Guides to slow kernels:
      - guides/sass.md
      - guides/deep.md
      - guides/sass-files.md
      - guides/markers.md
  - Guides to wrong or stuck kernels:
      - guides/debug.md
      - guides/suites.md
      - guides/shrink.md
      - guides/sync.md
      - guides/sync-hopper.md
      - guides/waits.md
  - Guides to faster kernels:
      - guides/analyze.md
      - guides/validate.md
      - guides/bench.md
      - guides/optimize.md
      - guides/backend.md
      - guides/trials.md
      - guides/fusion-and-tuning.md
      - guides/pruning.md
      - guides/xpu.md
  - Guides to the dataset:
      - guides/corpus.md
      - guides/collecting.md
      - guides/training.md
      - guides/evaluating.md
  - Reference:
      - reference/commands.md
      - reference/python.md
      - reference/findings.md
      - reference/glossary.md
  - Reference of formats:
      - reference/json.md
      - reference/capture-format.md
      - reference/csv-and-ncu.md
      - reference/torch-traces.md
      - reference/xla-profiles.md
      - reference/rocprof-proton-nvprof.md
      - reference/problem-formats.md
      - reference/sync-formats.md
      - reference/dataset.md
      - reference/shards.md
      - reference/model-file.md
  - Reference of rules:
      - reference/steps.md
      - reference/stacks.md
      - reference/compiled-code.md
      - reference/labels.md
      - reference/chips.md
      - reference/debug-checks.md
      - reference/interpreter.md
      - reference/generator.md
      - reference/generated-gemms.md
      - reference/motifs.md
      - reference/cuda-motifs.md
  - Measurements:
      - measurements/index.md
      - measurements/profiler.md
      - measurements/findings.md
      - measurements/kernels.md
      - measurements/suites.md
      - measurements/optimize.md
      - measurements/model.md
      - measurements/corpus.md
  - Internals:
      - internals/development.md
      - internals/architecture.md
      - internals/model.md
