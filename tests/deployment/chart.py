"""Rendering the Helm chart, and running what it renders as local processes."""

import json
import subprocess

import yaml

from tests.project.pages import ROOT
from tests.support.programs import program

CHART = ROOT / "helm"
EXAMPLE = CHART / "values-example.yaml"


def helm(*arguments, values=None):
    command = [program("helm"), *map(str, arguments), "--kube-version=1.33.0", "--values=-"]
    return subprocess.run(command, input=json.dumps(values or {}), capture_output=True, text=True)


def render(values=None, example=True):
    """By kind and name."""
    done = helm("template", "shop", CHART, *["--values", EXAMPLE] * example, values=values)
    assert done.returncode == 0, done.stderr
    manifests = filter(None, yaml.safe_load_all(done.stdout))
    return {(each["kind"], each["metadata"]["name"]): each for each in manifests}


def as_process(manifest, manifests, secrets, folder):
    """Its arguments and variables, with its volumes in `folder`, and on loopback."""
    pod = manifest["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    assert container["command"] == ["toolbus"]
    root = folder / manifest["metadata"]["name"]
    mounts = {each["name"]: each["mountPath"] for each in container["volumeMounts"]}
    for volume in pod["volumes"]:
        files = secrets[volume["secret"]["secretName"]] if "secret" in volume else {}
        if "configMap" in volume:
            files = manifests["ConfigMap", volume["configMap"]["name"]]["data"]
        (place := root / mounts[volume["name"]].lstrip("/")).mkdir(parents=True)
        for name, text in files.items():
            (place / name).write_text(text)

    def moved(text):
        return text.replace("/etc/toolbus/", f"{root}/etc/toolbus/")

    def value(variable):
        if reference := variable.get("valueFrom", {}).get("secretKeyRef"):
            return secrets[reference["name"]][reference["key"]]
        return moved(variable["value"])

    env = {each["name"]: value(each) for each in container["env"]}
    return list(map(moved, container["args"])), env | {
        "TOOLBUS_HOST": "127.0.0.1",
        "HOME": str(root / "tmp"),
    }
