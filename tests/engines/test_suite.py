from foldline.engines.core.features import Feature
from foldline.engines.plugin import Options, Plugin
from foldline.engines.suite import EngineOptions, Suite


def lineup(names, **plugins):
    return Suite(EngineOptions(), plugins).lineup(frozenset(names.split()))


def test_an_engine_that_is_only_needed_gives_only_that_feature():
    features = lineup("fold").features
    assert Feature.LANDING in features and Feature.RECORD not in features


def test_the_needs_of_a_needed_engine_are_met_too():
    class Reader(Plugin):
        needs = (Feature.CHECKPOINTS,)

    assert Feature.LANDING in lineup("reader", reader=Reader(Options())).features


def test_acp_stands_back_for_any_engine_that_does_the_routine_rewriting():
    class Routine(Plugin):
        offers = (Feature.SCHEDULE,)

    assert lineup("acp").from_start
    assert not lineup("acp routine", routine=Routine(Options())).from_start
