"""kiln tune."""


def test_budget_must_be_a_number_of_seconds(kiln):
    assert "want a number of seconds" in kiln.refusal("tune", "add", "--budget", "soon", status=2)
