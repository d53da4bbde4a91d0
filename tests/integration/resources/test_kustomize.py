"""The component in kustomize/ knows every field that names an object, and the real Kustomize rewrites each."""

import re
import shutil

import pytest
import yaml
from kubernetes.client import models

from jobgate.resources.base import NAME_PATTERN
from jobgate.resources.crds import CRDS
from sandbox import programs
from sandbox.host import CHECKOUT, run

pytestmark = pytest.mark.parallel

TARGETS = yaml.safe_load((CHECKOUT / "kustomize/names.yaml").read_text())["nameReference"]
COVERED = {f"{each['kind']}/{each['path']}": target for target in TARGETS for each in target["fieldSpecs"]}
POD = "JobDefinition/spec/template/spec"
OUR_NAMES = rf"\^{re.escape(NAME_PATTERN)}|\b(A|The) (Job[A-Z]\w+|ClusterJob\w+|ConfigMap|Secret|ServiceAccount)\b"
POD_NAMES = r"(?i)(name|account|subdomain|endpoints)$"
NOT_REWRITTEN = {
    "only jobgate writes these": r"^Job(Worker|Epoch)/",
    "Kustomize cannot rewrite a part of namespace/name": r"^ClusterJob\w+/spec/(jobs|shared/jobs|except)$",
    "nodes are in no build": r"/(excludedNodes|nodeName)$",
    "a pod template cannot have these": r"/ephemeralContainers/|/volumeClaimTemplate/metadata/",
    "the kind is in another field": r"/dataSource(Ref)?/name$",
    "a part of the pod": r"/(mainContainer|containerName|fileKeyRef/volumeName)$"
    r"|/(\w*[cC]ontainers|env|ports|volumes|volumeMounts|volumeDevices|claims|resourceClaims)/name$",
    "not an object": r"/(topic|remote/name|hostname|resourceName|schedulerName|signerName|windowsOptions/\w+)$"
    r"|/(httpHeaders|options|os|sysctls|schedulingGates|evictionResponders)/name$",
    "a name in a storage system": r"/(disk|share|dataset|pd|initiator|storagePolicy|(scaleIO|storageos)/volume)Name$",
}


def our_fields(schema, path):
    """Each text field, with [] after a list, and whether it looks like a name."""
    if "items" in schema:
        yield from our_fields({"description": schema.get("description", "")} | schema["items"], f"{path}[]")
    elif schema.get("type") == "string":
        yield path, bool(re.search(OUR_NAMES, str(schema)))
    for name, each in schema.get("properties", {}).items():
        yield from our_fields(each, f"{path}/{name}")


def pod_fields(type_name="V1PodSpec", path=POD):
    if match := re.fullmatch(r"(?i)list\[(.*)\]", type_name):
        yield from pod_fields(match[1], f"{path}[]")
    elif type_name == "str":
        yield path, bool(re.search(POD_NAMES, path))
    elif model := getattr(models, type_name, None):
        for name, each in model.openapi_types.items():
            yield from pod_fields(each, f"{path}/{model.attribute_map[name]}")


FIELDS = dict(pod_fields())
for crd in CRDS:
    FIELDS = dict(our_fields(crd.schema()["properties"]["spec"], f"{crd.kind.name}/spec")) | FIELDS
SHAPES = {path.replace("[]", ""): path for path in FIELDS}


def test_every_field_that_names_an_object_is_covered():
    names = {path.replace("[]", "") for path, is_name in FIELDS.items() if is_name}
    left_out = {path for path in names if re.search("|".join(NOT_REWRITTEN.values()), path)}
    assert names - left_out == COVERED.keys(), "add the field to kustomize/names.yaml, or to NOT_REWRITTEN"


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("Secret", "secret"),
        ("ConfigMap", "configMap|scripts"),
        ("ServiceAccount", "account"),
        ("PersistentVolumeClaim", "/claimName"),
        ("JobDefinition", "/(jobs?|except|after)$"),
    ],
)
def test_a_field_is_listed_under_its_own_kind(kind, words):
    assert [path for path in COVERED if COVERED[path]["kind"] == kind] == [
        path for path in COVERED if re.search(words, path, re.IGNORECASE)
    ]


def manifest(kind, name, group="jobgate.io", **body):
    version = {"jobgate.io": "jobgate.io/v1alpha1", None: "v1"}.get(group, f"{group}/v1")
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **body}


def referrer(path, name):
    """The fields of an object that has `name` at this path."""
    value = name
    for step in reversed(SHAPES[path].split("/")[1:]):
        value = {step.removesuffix("[]"): [value] if step.endswith("[]") else value}
    return value


def write(folder, objects, **kustomization):
    folder.mkdir(exist_ok=True)
    (folder / "objects.yaml").write_text(yaml.safe_dump_all(objects))
    kustomization["resources"] = ["objects.yaml", *kustomization.get("resources", ())]
    (folder / "kustomization.yaml").write_text(yaml.safe_dump(kustomization))


def build(folder):
    return list(yaml.safe_load_all(run(programs.path("kubectl"), "kustomize", folder).stdout))


@pytest.mark.parametrize("listed_in", ["base", "overlay"])
def test_prefixes_and_generators_reach_every_field(tmp_path, listed_in):
    """All targets have one name, and the generated ones get different hashes."""
    targets = [each for each in TARGETS if each["kind"] not in ("ConfigMap", "Secret")]
    objects = [manifest(each["kind"], "backup", each.get("group")) for each in targets]
    objects += [manifest(path.split("/")[0], f"r{n}", **referrer(path, "backup")) for n, path in enumerate(COVERED)]
    objects += [
        manifest("JobConstraint", "mixed", spec={"jobs": ["elsewhere", "backup"]}),
        manifest("ClusterJobConstraint", "storage", spec={"jobs": ["shop/backup"]}),
    ]
    generated = [{"name": "backup", "literals": ["a=b"]}]
    documented = re.search(r"```yaml\n(replacements:.*?)```", (CHECKOUT / "docs/kustomize.md").read_text(), re.S)[1]
    settings = {
        "base": {"nameSuffix": "-eu", "configMapGenerator": generated, "secretGenerator": generated},
        "overlay": {"resources": ["../base"], "namePrefix": "test-", "namespace": "shop", **yaml.safe_load(documented)},
    }
    shutil.copytree(CHECKOUT / "kustomize", tmp_path / listed_in / "jobgate")
    settings[listed_in]["components"] = ["jobgate"]
    write(tmp_path / "base", objects, **settings["base"])
    write(tmp_path / "overlay", [], **settings["overlay"])

    built = build(tmp_path / "overlay")
    final = {each["kind"]: name for each in built if "backup" in (name := each["metadata"]["name"])}
    specs = {each["metadata"]["name"]: each.get("spec") for each in built}
    assert re.fullmatch(r"test-backup-eu-\w{10}", final["Secret"]) and final["Secret"] != final["ConfigMap"]
    assert {path: specs[f"test-r{n}-eu"] for n, path in enumerate(COVERED)} == {
        path: referrer(path, final[target["kind"]])["spec"] for path, target in COVERED.items()
    }
    assert specs["test-mixed-eu"] == {"jobs": ["elsewhere", "test-backup-eu"]}
    assert specs["test-storage-eu"] == {"jobs": ["shop/test-backup-eu"]}
