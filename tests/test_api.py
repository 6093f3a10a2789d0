import pytest

import kernelsight
from rig import DEMO


def test_a_path_stands_for_its_capture(tmp_path):
    capture = kernelsight.load(DEMO)
    assert kernelsight.summarize(str(DEMO), model=False) == kernelsight.summarize(capture, model=False)
    assert kernelsight.diff(DEMO, capture).to_json() == kernelsight.diff(capture, capture).to_json()
    for write in (kernelsight.write_html, kernelsight.write_perfetto):
        by_path, by_capture = (tmp_path / f"{write.__name__}_{how}.json" for how in ("path", "capture"))
        write(DEMO, by_path, model=False)
        write(capture, by_capture, model=False)
        assert by_path.read_bytes() == by_capture.read_bytes()


@pytest.mark.parametrize(("given", "said"), [("absent.ksight", "Cannot read absent"), ([], "not a list")])
def test_what_is_no_capture_is_refused(given, said):
    with pytest.raises(kernelsight.InputError, match=said):
        kernelsight.summarize(given)
