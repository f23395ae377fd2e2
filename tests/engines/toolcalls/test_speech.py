import pytest

from foldline.engines.toolcalls.speech import said_in

CODE = "<code>\nprint(search('x'))\n</code>"


@pytest.mark.parametrize(
    ("text", "reply", "expected"),
    [
        ("<new-wrapper>Stop.</new-wrapper>", "", [("user", "<new-wrapper>Stop.</new-wrapper>")]),
        ("Strip <skill>x</skill> tags.", "", [("user", "Strip <skill>x</skill> tags.")]),
        (
            "<system-reminder>Plan only.</system-reminder>\nGo.",
            "",
            [("reminder", "Plan only."), ("user", "Go.")],
        ),
        ("<system-reminder>\nUnclosed", "", [("user", "<system-reminder>\nUnclosed")]),
        (
            "[Request interrupted by user]\nUse tabs.",
            "",
            [("user", "[Request interrupted by user]\nUse tabs.")],
        ),
        (
            "<task>\nFix it.\n</task>\n<environment_details>\na.py\n</environment_details>",
            "",
            [("user", "Fix it."), ("result", "a.py")],
        ),
        (
            "[read_file for 'a'] Result:\n<answer>42</answer>",
            "",
            [("result", "[read_file for 'a'] Result:\n<answer>42</answer>")],
        ),
        (
            "[attempt_completion] Result:\n<feedback>\nNo.\n</feedback>",
            "",
            [("user", "No.")],
        ),
        (
            "Observation:\n42\nNew task:\nDouble it.",
            CODE,
            [("result", "Observation:\n42"), ("user", "Double it.")],
        ),
        (
            "Observation: you forgot the tests.",
            "Done.",
            [("user", "Observation: you forgot the tests.")],
        ),
        ("I ran this command:\n\nls", "", [("result", "I ran this command:\n\nls")]),
        ("Here are some READ ONLY files:\nx", "", [("rules", "Here are some READ ONLY files:\nx")]),
    ],
)
def test_the_users_words_are_told_from_what_the_client_adds(text, reply, expected):
    assert [piece[:2] for piece in said_in(text, reply)] == expected
