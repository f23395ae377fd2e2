import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldline.engines.toolcalls import bash
from foldline.engines.toolcalls.paths import same_path
from tests.engines.toolcalls.using import shell, use

LOOKS = [
    "git -C src log --oneline | head -5",
    "rg -n 'a > b' src 2>/dev/null || true",
    "for f in *.py; do wc -l $f; done",
    "find . -name '*.py' | xargs grep -n rm",
    "sudo -u me env A=1 timeout 5 ls",
    "bash -lc 'git branch -a; git stash list'",
    "gh pr view 3 --json title && gh api repos/a/b/pulls",
    "sed -n '/write/,/end/p' a.py",
    "cat <<'EOF' | grep x\n$(rm a.py)\nEOF",
    "grep '{😀' 文件.txt",
]
KEEP_TEXT = [
    "git add -A && git commit -m \"$(cat <<'EOF'\nrm a.py > b.py\nEOF\n)\" && git push",
    "git checkout -b feature",
    "git branch -D old",
    "gh pr create --title x",
    "gh api repos/a/b/issues -f title=x",
    "mkdir -p out",
]
SWEEP = [
    "git ls-files | xargs sed -i s/a/b/",
    "find . -name '*.py' -exec sed -i s/a/b/ {} +",
    "for f in a b; do sed -i s/a/b/ $f; done",
    "sed -i s/a/b/ *.py",
    "sed -n 'w out' a.py",
    "git -C . checkout main",
    "git stash",
    "gh pr checkout 3",
    "isort src",
    "./cat a.py",
    "echo $(make)",
    "cat <<EOF\n$(make)\nEOF",
    "echo 'x <<EOF '\nmake\nEOF",
    "awk '{print > \"b\"}' a",
    "sort -o a a",
    "rm -r src",
    "cd $WORK && echo x > a.py",
    "ls 'unclosed",
    "ls; " * 5000 + "make",
]


@pytest.mark.parametrize("command", LOOKS + KEEP_TEXT + SWEEP, ids=lambda command: command[:40])
def test_only_known_commands_are_trusted(command):
    action = shell(command).action
    assert action.only_looks is (command in LOOKS)
    assert action.sweeping is (command in SWEEP)


@pytest.mark.parametrize(
    ("command", "reads", "writes", "deletes"),
    [
        ("sed -n '1,20p' a.py && cat 'b c.py'", ["a.py", "b c.py"], [], []),
        ("cd src && head -n 5 a.py 2>/dev/null", ["src/a.py"], [], []),
        ("(cd src; cat a.py); (cat b.py)", ["src/a.py", "b.py"], [], []),
        ("sed -i '' 's/a;b/c/' a.py", [], ["a.py"], []),
        ("sed 2>&1 -ri -e s/a/b/ a.py", [], ["a.py"], []),
        ("cat > é.py <<'EOF'\n" + "rm(b.py)\n" * 5000 + "EOF\nrm c.py", [], ["é.py"], ["c.py"]),
        ("make 2>&1 | tee build.log", [], ["build.log"], []),
        ("git mv a.py b.py; rm -f c.py", [], ["b.py"], ["a.py", "c.py"]),
    ],
    ids=range(8),
)
def test_a_command_names_the_files_that_it_touches(command, reads, writes, deletes):
    action = use("exec_command", {"cmd": command, "workdir": "/w"}).action
    expected = [tuple(f"/w/{path}" for path in paths) for paths in (reads, writes, deletes)]
    assert [action.reads, action.writes, action.deletes] == expected


@pytest.mark.parametrize("piece", ["a|", "a=(", "1<<a ", "$(", "<<E\nE\n", "ab"])
def test_the_parser_never_sees_what_would_stall_it(monkeypatch, piece):
    monkeypatch.setattr(bash, "Parser", None)
    assert shell("xxd <<< " + piece * 10_000).action.sweeping


def test_the_parser_is_stopped_when_it_keeps_reading_the_same_text():
    assert bash._tree(")" + "#" * 9000) is None
    assert bash._tree("echo " + "#" * 9000)


PIECES = "cat git sed -i -C xargs env cd gh api a | ; && ( ) $( ` ' \" <<E E \n > 2>& { é -c bash"


@given(st.lists(st.sampled_from(PIECES.split(" ")), max_size=12))
def test_any_command_gives_an_action_that_changes_nothing_if_it_only_looks(pieces):
    action = shell(" ".join(pieces)).action
    assert not (action.only_looks and (action.writes or action.deletes or action.sweeping))


def test_a_relative_path_matches_only_at_a_directory_boundary():
    assert same_path("/w/src/a.py", "src/a.py")
    assert same_path("/w/src/a.py", "../src/a.py")
    assert not same_path("/w/src/data.py", "a.py")
