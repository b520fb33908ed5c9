"""Each keyword of a public function is a flag of its command, with the same default, and the other way round."""

import inspect

import pytest

import streamreg as sr
from streamreg.cli.arguments import build_parser

FITTING = ["y ~ x", "t.csv"]
COMMANDS = {
    "fit": (FITTING, [sr.fit, sr.fit_by]),
    "sql": (FITTING, [sr.fitting_sql]),
    "cv": (FITTING, [sr.cross_validate]),
    "refresh": (["m.sreg", *FITTING], [sr.refresh]),
    "predict": (["m.sreg", "t.csv"], [sr.predict, sr.write_predictions]),
    "report": (["m.sreg", "t.csv"], [sr.report]),
    "diagnose": (["m.sreg", "t.csv"], [sr.diagnose]),
    "export": (["m.sreg"], [sr.scoring_sql, sr.create_view]),
    "penalize": (["m.sreg"], [sr.Fit.penalize]),
}
# What to print or save, and --alpha for a list of `alphas`.
OF_THE_COMMAND_ALONE = {"command", "model", "what", "format", "level", "save", "results", "results_name", "if_exists"}
OF_THE_COMMAND_ALONE |= {"alpha"}
PUBLIC = [each for name in sr.__all__ if inspect.isfunction(each := getattr(sr, name))]


@pytest.mark.parametrize("command", COMMANDS)
def test_flags_are_the_keywords(command):
    arguments, functions = COMMANDS[command]
    flags = vars(build_parser().parse_args([command, *arguments]))
    parameters = {name: each for function in functions for name, each in inspect.signature(function).parameters.items()}
    assert set(flags) - OF_THE_COMMAND_ALONE <= set(parameters)
    for name, parameter in parameters.items():
        if parameter.default is not parameter.empty:
            # A flag that is not given is left out of the call. A terminal gets a progress bar unless it declines.
            assert flags[name] in (None, parameter.default) or name == "progress", name


@pytest.mark.parametrize("function", PUBLIC, ids=lambda function: function.__name__)
def test_public_functions_spell_out_their_keywords(function):
    for parameter in inspect.signature(function).parameters.values():
        assert parameter.kind is not parameter.VAR_KEYWORD
        assert parameter.annotation is not parameter.empty


@pytest.mark.parametrize("function", [sr.fit_by, sr.fitting_sql, sr.cross_validate, sr.refresh])
def test_those_that_fit_have_the_keywords_of_fit(function):
    own = inspect.signature(function).parameters
    assert all(own[name] == each for name, each in inspect.signature(sr.fit).parameters.items())
