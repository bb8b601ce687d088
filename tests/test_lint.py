"""The project's own lint rules can fail."""

import textwrap

import pytest

from tests.lint import problems


@pytest.mark.parametrize("around", ["if True:", "class Shop:", "def outer():"])
@pytest.mark.parametrize(("branches", "found"), [(19, []), (20, ["pick has complexity 21, over 20"])])
def test_a_function_is_measured_wherever_it_is(tmp_path, around, branches, found):
    function = "async def pick(x):\n" + "    if x: x()\n" * branches
    (tmp_path / "a.py").write_text(f"{around}\n{textwrap.indent(function, '    ')}")
    assert problems(tmp_path) == [f"{tmp_path}/a.py:2: {each}" for each in found]


def test_a_class_name_is_used_once(tmp_path):
    (tmp_path / "a.py").write_text("class Event: ...\nclass Shop: ...")
    (tmp_path / "b.py").write_text("def make():\n    class Event: ...")
    assert problems(tmp_path) == [f"{tmp_path}/b.py:2: there is already a class Event, at {tmp_path}/a.py:1"]
