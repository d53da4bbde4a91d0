from jobgate.core.model.compaction import compacted
from jobgate.resources.definition import JobSpec

SPECS = [{"worker": {}, "retry": retry} for retry in ({}, {"limit": 0}, {"limit": 2}, {"limit": 2})]


def given(spec):
    return spec.model_dump(mode="json", exclude_unset=True)


def test_models_share_only_parts_that_cannot_be_told_apart():
    specs = [compacted(JobSpec.model_validate(each)) for each in SPECS]
    assert specs[2].retry is specs[3].retry
    assert given(specs[2].but(suspend=True)) == SPECS[2] | {"suspend": True}
    assert list(map(given, specs)) == SPECS
