import re
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelsight.core.errors import InputError
from kernelsight.sass import listing
from kernelsight.sass.listing import SourceLine, loops, parse_listing
from kernelsight.sass.mix import mix, unknown_opcodes
from kernelsight.sass.table import OPCODES
from sass.samples import INDEXED, NAMES, PRODUCTS, REVERSE, SOURCE, figures, listed, numbered, text_of, texts

LISTINGS = {
    "sm_52.cuobjdump.txt": ("sm_52", [30, 24, 30]),
    "sm_52.nvdisasm.txt": ("sm_52", [30, 24, 30]),
    "sm_70.life-ranges.txt": ("sm_70", [32, 16, 48]),
    "sm_90.lines.txt": ("sm_90", [48, 32, 32]),
    "sm_90a.data.txt": ("sm_90a", [48, 32, 32]),
    "sm_120.nvdisasm.txt": ("sm_120", [40, 32, 32]),
}


@pytest.mark.parametrize("name", LISTINGS)
def test_every_function_and_instruction_is_found(name):
    arch, counts = LISTINGS[name]
    functions = listed(name)
    assert [(each.name, each.arch, len(each.instructions)) for each in functions.values()] == [
        (name, arch, count) for name, count in zip(NAMES, counts, strict=True)
    ]
    assert sum(counts) == len(re.findall(r"/\*[0-9a-f]{4}\*/\s+[{@A-Z]", text_of(name)))
    assert not unknown_opcodes(each for function in functions.values() for each in function.instructions)


@pytest.mark.parametrize("name", LISTINGS)
def test_the_mix_is_that_of_the_source_on_every_architecture(name):
    mixes = {key: mix(function.instructions) for key, function in listed(name).items()}
    assert [mixes[REVERSE][key] for key in ("load-global", "store-shared", "barrier", "load-shared")] == [1] * 4
    assert [mixes[INDEXED][key] for key in ("load-local", "store-local", "store-global")] == [1] * 3
    assert mixes[PRODUCTS]["atomic"] == 1


@pytest.mark.parametrize("name", LISTINGS)
def test_a_loop_holds_its_body_and_nothing_after_it(name):
    functions = listed(name)
    (loop,) = loops(functions[INDEXED])
    inside = {each.opcode for each in functions[INDEXED].instructions if each.offset in loop}
    assert inside & {"LDG", "STL", "LDL", "STG"} == {"LDG", "STL"}
    assert loops(functions[REVERSE]) == []


def test_a_rare_path_that_jumps_back_is_no_loop():
    (function,) = parse_listing(numbered("@P0 BRA 0x30", "FADD R0, R0, R1", "EXIT", "MOV R0, RZ", "BRA 0x10"))
    assert loops(function) == []


def test_both_tools_give_the_same_branch_targets_around_maxwells_control_words():
    def shape(name):
        return [[(each.offset, each.opcode, each.target) for each in f.instructions] for f in listed(name).values()]

    assert shape("sm_52.cuobjdump.txt") == shape("sm_52.nvdisasm.txt")
    assert (0xA8, "BRA", 0x48) in shape("sm_52.cuobjdump.txt")[0]


def test_a_listing_of_two_architectures_keeps_their_figures_apart():
    functions = [each for each in parse_listing(text_of("two.cuobjdump.txt")) if each.name == REVERSE]
    assert [(each.arch, *figures(each)) for each in functions] == [("sm_80", 15, 0, 1024), ("sm_90a", 14, 0, 1024)]


def test_data_sections_give_resources_and_without_them_they_are_missing():
    functions = listed("sm_90a.data.txt")
    assert [figures(each) for each in functions.values()] == [(8, 160, 0), (14, 0, 1024), (12, 0, 0)]
    assert [each.max_threads for each in functions.values()] == [None, None, 128]
    assert figures(listed("sm_90.lines.txt")[INDEXED]) == (None, None, None)


def test_an_inlined_instruction_has_its_chain_of_callers():
    at = {each.opcode: each for each in listed("sm_90.lines.txt")[PRODUCTS].instructions}
    header = SourceLine("/usr/local/cuda/include/sm_30_intrinsics.hpp", 449)
    assert at["SHFL"].sources == (header, SourceLine(SOURCE, 2), SourceLine(SOURCE, 10))
    assert at["LDG"].sources == (SourceLine(SOURCE, 10),)
    assert {each.sources for each in listed("sm_120.nvdisasm.txt")[PRODUCTS].instructions} == {()}


def test_without_headers_a_function_starts_where_the_offsets_start_again():
    lines = [line for line in text_of("sm_52.cuobjdump.txt").splitlines() if "/*" in line]
    functions = parse_listing("\n".join(lines))
    assert [each.name for each in functions] == ["(unnamed)", "(unnamed) 2", "(unnamed) 3"]
    assert list(map(texts, functions)) == list(map(texts, listed("sm_52.cuobjdump.txt").values()))
    assert functions[0].arch is None


def test_without_offsets_labels_name_the_functions():
    first, second = parse_listing(
        "square(int*):\n MOV R1, c[0x0][0x28]\n.L_x_0:\n IMAD R0, R0, R0, RZ\n @P0 BRA `(.L_x_0)\n EXIT\n"
        "empty():\n EXIT\n"
    )
    assert (first.name, second.name, texts(second)) == ("square(int*)", "empty()", ["EXIT"])
    assert loops(first) == [range(16, 33)]


@pytest.mark.parametrize(
    "line",
    [
        "/*0010*/ @!P1 LDG.E.64 R2, [R4.64] ; /* 0x0000000404029981 */",
        "/*0010*/ { @!P1 LDG.E.64 R2, [R4.64] ;",
        "/*0010*/ @!P1 LDG.E.64 R2, [R4.64] }",
        "/*0010*/ @!P1 LDG.E.64 R2,   [R4.64] &wr=0x2 ?trans1;",
        "[B------:R-:W2:-:S04] /*0010*/ @!P1 LDG.E.64 R2, [R4.64] ;",
        "--:-:2:-:4\t@!P1 LDG.E.64 R2, [R4.64];",
        "=> 0x00007fffd7259a10 <+16>:\t@!P1 LDG.E.64 R2, [R4.64]",
    ],
)
def test_each_tools_way_of_printing_an_instruction(line):
    ((found,),) = (function.instructions for function in parse_listing(line))
    assert (found.predicate, found.opcode, found.modifiers) == ("!P1", "LDG", ("E", "64"))
    assert found.text == "@!P1 LDG.E.64 R2, [R4.64]"


@pytest.mark.parametrize(
    "text", ["", " \n", "EXIT\nthrough the door,\nthen left,\nthen right", "mov rax, 1\nret", "{}"]
)
def test_other_text_is_refused(text):
    with pytest.raises(InputError, match="no SASS instructions" if text.strip() else "empty"):
        parse_listing(text)


def test_too_many_instructions_are_refused_with_the_remedy(monkeypatch):
    monkeypatch.setattr(listing, "MAX_INSTRUCTIONS", 2)
    with pytest.raises(InputError, match=r"over 2 instructions.*-fun"):
        parse_listing(numbered("NOP", "NOP", "NOP"))


STATEMENTS = st.builds(
    "{}{}{} {}".format,
    st.sampled_from(["", "@P0 ", "@!P6 ", "@!UP1 ", "@PT "]),
    st.sampled_from(sorted(OPCODES)),
    st.sampled_from(["", ".E", ".64.STRONG.GPU", ".64x8x16.F32"]),
    st.sampled_from(["", "R0, -|R1|, 1.5e-07", "R2, desc[UR4][R2.64+0x10]", "{2,1}", "P0, PT, +INF , !PT"]),
).map(str.strip)


@given(st.lists(st.lists(STATEMENTS, min_size=1, max_size=6), min_size=1, max_size=3), st.booleans())
def test_what_is_printed_is_read_back(bodies, as_nvdisasm):
    header = '.section .text.k{},"ax",@progbits\n' if as_nvdisasm else "Function : k{}\n"
    functions = parse_listing("".join(header.format(number) + numbered(*body) for number, body in enumerate(bodies)))
    assert [(each.name, texts(each)) for each in functions] == [(f"k{n}", body) for n, body in enumerate(bodies)]
    assert [sum(mix(each.instructions).values()) for each in functions] == list(map(len, bodies))


@settings(max_examples=40)
@given(st.sampled_from(sorted(LISTINGS)), st.integers(0, 10_000), st.text(st.characters(categories=("P", "S", "Ll"))))
def test_damage_to_one_instruction_spares_the_others(name, pick, noise):
    def opcodes(text):
        return Counter(each.opcode for function in parse_listing(text) for each in function.instructions)

    lines = text_of(name).splitlines()
    code = [number for number, line in enumerate(lines) if re.search(r"/\*[0-9a-f]{4}\*/\s+[{@A-Z]", line)]
    number = code[pick % len(code)]
    lines[number] = lines[number][: pick % len(lines[number])] + noise
    before, after = opcodes(text_of(name)), opcodes("\n".join(lines))
    assert (before - after).total() <= 1
    assert after.total() <= before.total()
