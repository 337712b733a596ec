"""Lists on the command line, which Invoke has only in part."""

import os
import subprocess
import sys

from support import refuses

PROGRAM = """
from typing import Annotated
from shardlab.cli.command import command
from shardlab.cli.flags import FROM_ENVIRONMENT
from shardlab.cli.program import main

@command
def echo(files: Annotated[list[str], "F"], /, *, tag: Annotated[list[str], "T", FROM_ENVIRONMENT]):
    print(files, tag)

main(echo)
"""


def echo(*words):
    variables = os.environ | {"SHARDLAB_TAG": "a=1 'b c'"}
    words = [sys.executable, "-c", PROGRAM, "echo", *words]
    result = subprocess.run(words, env=variables, capture_output=True, text=True, timeout=60)
    return (result.stdout + result.stderr).strip()


def test_every_free_word_is_an_item_even_if_it_names_a_task():
    assert echo("a", "--tag", "x", "clusters", "echo", "--tag=y") == "['a', 'clusters', 'echo'] ['x', 'y']"
    assert "required" in echo()


def test_a_variable_holds_a_list_as_shell_words():
    assert echo("a") == "['a'] ['a=1', 'b c']"


def test_the_last_of_a_single_flag_wins(own_home):
    assert "no cluster named 'b'" in refuses("uri", "--name", "a", "--name", "b")


def test_a_value_is_never_taken_for_a_flag(own_home):
    assert "--name needs a value, and --json is a flag" in refuses("uri", "--name=--json", "a")
