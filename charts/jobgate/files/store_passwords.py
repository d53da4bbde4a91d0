"""Write MongoDB's Secret. Take each password from the chart's values, or keep the stored one, or generate one."""

import os
import secrets
from base64 import b64decode, b64encode
from urllib.parse import quote

import yaml

from jobgate.client.cluster import ClusterClient
from jobgate.resources.kinds import Kind

SECRET = Kind("Secret", "secrets", "v1")

metadata = yaml.safe_load(os.environ["METADATA"])
name, namespace = metadata["name"], metadata["namespace"]
cluster = ClusterClient(None, None)
stored = (cluster.get(SECRET, namespace, name) or {}).get("data", {})
data = {
    key: os.environ[variable] or b64decode(stored.get(key, "")).decode() or secrets.token_hex(16)
    for key, variable in (("password", "PASSWORD"), ("root-password", "ROOT_PASSWORD"))
}
data["uri"] = f"mongodb://jobgate:{quote(data['password'], safe='')}@{name}.{namespace}.svc:27017/?authSource=admin"
encoded = {key: b64encode(value.encode()).decode() for key, value in data.items()}
cluster.apply(SECRET, namespace, {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": encoded})
print(f"The Secret {name} is ready.")
