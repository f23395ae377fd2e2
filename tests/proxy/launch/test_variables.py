from foldline.proxy.launch.variables import point


def test_unset_variables_lead_to_their_own_vendors(invocation):
    point(run := invocation("--model", "deepseek-flash"))
    assert run.env["OPENAI_BASE_URL"] == "via https://api.openai.com/v1"
    assert run.env["ANTHROPIC_BASE_URL"] == "via https://api.anthropic.com"
    assert run.env["DEEPSEEK_BASE_URL"] == "via https://api.deepseek.com"


def test_a_default_never_outranks_the_variable_that_the_user_set(invocation):
    point(run := invocation(OPENAI_API_BASE="https://mine.example/v1"))
    assert run.env["OPENAI_API_BASE"] == "via https://mine.example/v1"
    assert "OPENAI_BASE_URL" not in run.env


def test_a_default_never_hides_a_dotenv_file(invocation, save):
    save("work/.env", "export OPENAI_BASE_URL='https://mine.example/v1'\n")
    point(run := invocation())
    assert not {"OPENAI_BASE_URL", "OPENAI_API_BASE"} & set(run.env)
    assert "--upstream" in run.notes[0]


def test_a_named_upstream_takes_every_request(invocation):
    point(run := invocation(upstream="https://named.example", OPENAI_BASE_URL="https://a.example"))
    assert set(run.env.values()) == {"via https://named.example"}
