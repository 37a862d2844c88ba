import shlex

import pytest

from tests.promises.interface import RECORD, commands, describe


def test_nothing_promised_has_gone_and_nothing_is_public_by_accident():
    promised, present = set(RECORD.read_text().splitlines()), set(describe())
    once_required = {f"{line} (required)" for line in present}  # A program that must pass an option still may.
    assert sorted(promised - present - once_required) == [], "programs rely on these; bring them back"
    assert sorted(present - promised) == [], "make these private, or run: python -m tests.promises.interface"


def test_the_attributes_of_what_the_sdk_returns(client, name, cohort):
    def public(thing):
        return {each for each in vars(thing) if not each.startswith("_")}

    staff = client.create_collection(name, dimension=64, threshold=0.3)
    assert public(client) == set()
    assert public(staff) == {"name", "scheme", "dimension", "threshold", "extractor", "searchable"}
    assert public(staff.create_group("g", cohort.vectors[:1], cohort=cohort)) == {"name"}
    assert public(cohort) >= {"vectors", "subjects"}


@pytest.mark.parametrize(("path", "command"), list(commands()), ids=lambda each: each if isinstance(each, str) else "")
def test_every_command_has_examples_that_it_accepts(path, command):
    examples = [line.strip() for line in command.epilog.splitlines() if f"{line.strip()} ".startswith(f"{path} ")]
    assert examples
    known = dict(commands())
    for example in examples:
        named = max((each for each in known if f"{example} ".startswith(f"{each} ")), key=len)
        assert not hasattr(known[named], "commands")
        known[named].make_context(named, shlex.split(example.removeprefix(named)))


def test_no_summary_is_cut_short_in_a_list_of_commands():
    for path, command in commands():
        width = 72 - max(map(len, listed := getattr(command, "commands", {})), default=0)  # On 80 columns.
        assert [name for name, each in listed.items() if each.get_short_help_str(width).endswith("...")] == [], path
