"""Rewrites the pod schema that comes with jobgate, from the sandbox's API server. Run `make generate` afterwards."""

import json

from jobgate.tools.validate.pod_schema import BUNDLED_FILE, OPENAPI_PATH, PodSchema
from sandbox.control_plane import ControlPlane
from sandbox.host import CHECKOUT

NOTICE = (
    "Written by hack/pod_schema.py. Do not edit. These definitions are a shortened form of the OpenAPI document of "
    "Kubernetes, https://github.com/kubernetes/kubernetes. Copyright The Kubernetes Authors, Apache License 2.0."
)


def write(openapi: str, version: str) -> None:
    definitions = PodSchema.read(json.loads(openapi)).definitions
    # One line for each definition keeps the file short, and its diffs readable.
    lines = ",\n".join(f"    {json.dumps(name)}: {json.dumps(each)}" for name, each in definitions.items())
    head = f'  "notice": {json.dumps(NOTICE)},\n  "version": {json.dumps(version)},\n'
    file = CHECKOUT / "operator/jobgate/tools/validate" / BUNDLED_FILE
    file.write_text(f'{{\n{head}  "definitions": {{\n{lines}\n  }}\n}}\n')


def main() -> None:
    with ControlPlane.for_tests() as cluster:
        openapi, version = cluster.get(OPENAPI_PATH), cluster.get("/version")
    assert openapi and version
    write(openapi, "{major}.{minor}".format_map(json.loads(version)))


if __name__ == "__main__":
    main()
