"""Checks an installation."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial

import httpx

from jobgate.client import states, transport
from jobgate.client.discovery import OPERATOR_LABELS
from jobgate.client.errors import AccessDenied, JobError
from jobgate.client.leader import find_leader, has_expired, held_leases_everywhere
from jobgate.client.objects import ObjectMethods
from jobgate.client.queries import QueryMethods
from jobgate.core.executors.existing import probe
from jobgate.core.model.job_holds import JobHold
from jobgate.core.model.objects import Constraint, JobDefinition, Meta, Policy
from jobgate.resources import kinds, names
from jobgate.resources.base import Json
from jobgate.resources.crds import CRDS
from jobgate.resources.kinds import POLICY_BINDING, SECRET, Kind
from jobgate.resources.run import LAUNCHED_PHASES
from jobgate.tools import doctor
from jobgate.tools.doctor import Finding, ok, problem, warning
from jobgate.tools.validate import review

_CRD = Kind("CustomResourceDefinition", "customresourcedefinitions", "apiextensions.k8s.io/v1", namespaced=False)
_REVIEW = Kind("SubjectAccessReview", "subjectaccessreviews", "authorization.k8s.io/v1", namespaced=False)
_METADATA_ONLY = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
_READERS: dict[Kind, Callable[[Json], JobDefinition | Constraint | Policy]] = {
    kinds.JOB_DEFINITION: JobDefinition.read,
    kinds.CONSTRAINT: Constraint.read,
    kinds.POLICY: Policy.read,
    kinds.CLUSTER_CONSTRAINT: Constraint.read,
    kinds.CLUSTER_POLICY: Policy.read,
}
_CONSOLE_LABELS = "app.kubernetes.io/name=jobgate,app.kubernetes.io/component=console"
_ELSEWHERE = "If it runs elsewhere, name it with --operator or --url"


class DoctorMethods(ObjectMethods, QueryMethods):
    def doctor(self, *, all_namespaces: bool = False) -> list[Finding]:
        """Raises only if the cluster cannot be reached. A check that the caller has no right for is Unchecked."""
        version = doctor.of_version(self._cluster.call("GET", "/version")["gitVersion"])
        crds = _run_check("CRDs", self._check_crds)
        findings = [version.but(check="Kubernetes"), *crds]
        findings += _run_check("Operator", self._check_pods)
        findings += _run_check("Console", self._check_console)
        findings += _run_check("Rights", self._check_rights)
        findings += _run_check("Names", self._check_name_policy)
        findings += _run_check("Webhook", partial(self._check_webhook, all_namespaces))
        findings += _run_check("Validation", self._check_validation)
        findings += _run_check("Lease", self._check_lease)
        findings += _run_check("Leaders", self._check_leaders)
        findings += (readiness := _run_check("Readiness", self._check_readiness))
        if {each.level for each in readiness} == {"Problem"}:
            # Each call to the operator would only wait until it times out.
            findings.append(Finding(check="API and holds", level="Unchecked", message="no operator is ready"))
        else:
            findings += _run_check("API and holds", partial(self._check_holds, all_namespaces))
            findings += _run_check("Workers", partial(self._check_workers, all_namespaces))
        if not all_namespaces:
            findings += _run_check("Namespace", self._check_namespace)
        if not any(each.level == "Problem" for each in crds):
            findings += _run_check(kinds.JOB_WORKER.name, partial(self._check_job_workers, all_namespaces))
            findings += _run_check(kinds.JOB_HOLD.name, partial(self._check_job_holds, all_namespaces))
            for kind in _READERS:
                findings += _run_check(kind.name, partial(self._check_objects, kind, all_namespaces))
        return findings

    def _check_namespace(self) -> Iterator[Finding]:
        if self.namespace_is_missing():
            yield problem(f"there is no namespace {self.namespace}", "name another with -n, or check all with -A")

    def _check_crds(self) -> list[Finding]:
        installed = ((crd, self._cluster.get(_CRD, None, f"{crd.kind.plural}.{names.GROUP}")) for crd in CRDS)
        return [finding for each in installed for finding in doctor.of_crd(*each)] or [ok("up to date")]

    def _operator_pods(self) -> list[Json]:
        return self._live_pods(OPERATOR_LABELS)

    def _live_pods(self, labels: str) -> list[Json]:
        pods = self._cluster.find(kinds.POD, self._api.namespace, labels)
        live = (pod for pod in pods if pod["status"].get("phase") not in ("Succeeded", "Failed"))
        return [pod for pod in live if "deletionTimestamp" not in pod["metadata"]]

    def _check_pods(self) -> list[Finding]:
        if pods := self._operator_pods():
            return list(map(doctor.of_own_pod, pods))
        none = f"no pod in namespace {self._api.namespace}"
        if self._api.url:
            return [ok(f"{none}; using {self._api.url}")]
        return [problem(none, f"install the chart, or see kubectl -n {self._api.namespace} get events. {_ELSEWHERE}")]

    def _check_console(self) -> Iterator[Finding]:
        """Most releases have no hosted console, so there is no finding if the caller may not look for one."""
        with suppress(AccessDenied):
            yield from map(doctor.of_own_pod, self._live_pods(_CONSOLE_LABELS))

    def _check_rights(self) -> Iterator[Finding]:
        """Only the operator's pods show which ServiceAccount it uses, and which namespaces it serves."""
        home = self._api.namespace
        for account, served in sorted(set(map(_account_and_namespaces, self._operator_pods()))):
            lacking = [
                f"{verb} {kind.plural}{part and '/'}{part}{namespace and ' in '}{namespace}"
                for verb, kind, part in doctor.OPERATOR_RIGHTS
                for namespace in (served if served and kind.namespaced else ("",))
                if not self._may(account, verb=verb, resource=kind.plural, subresource=part, namespace=namespace)
            ]
            if lacking:
                fix = "upgrade the chart, or add these rights to the operator's roles"
                yield problem(f"ServiceAccount {home}/{account} may not {', '.join(lacking)}", fix)
            else:
                yield ok(f"ServiceAccount {home}/{account} may write JobWorkers, JobHolds and JobEpochs")

    def _may(self, account: str, **request: str) -> bool:
        home = self._api.namespace
        spec = {
            "user": f"system:serviceaccount:{home}:{account}",
            "groups": ["system:authenticated", "system:serviceaccounts", f"system:serviceaccounts:{home}"],
            "resourceAttributes": {"group": names.GROUP, **request},
        }
        return bool(self._cluster.call("POST", _REVIEW.path(), {"spec": spec})["status"]["allowed"])

    def _check_name_policy(self) -> Iterator[Finding]:
        for name in sorted({_setting(pod, "NAME_POLICY") for pod in self._operator_pods()} - {""}):
            needed = kinds.name_policy_objects(name)
            missing = [f"{kind.name} {each}" for kind, each in needed if not self._cluster.get(kind, None, each)]
            if missing:
                yield warning(
                    f"{missing[0]} is missing, so names are recorded as unverified", "upgrade or sync the chart"
                )
            else:
                yield ok(f"{name} refuses false names")

    def _check_webhook(self, all_namespaces: bool) -> Iterator[Finding]:
        """Only the operator's pods show whether the webhook is on."""
        installed = {_setting(pod, "WEBHOOK_NAME"): _account_and_namespaces(pod)[1] for pod in self._operator_pods()}
        for name, served in installed.items():
            if not name:
                continue
            configuration = probe.WebhookConfiguration.read(self._cluster.get(probe.CONFIGURATION, None, name))
            if gap := probe.configuration_gap(name, configuration):
                yield problem(gap, doctor.WEBHOOK_FAILS)
                continue
            if not self._cluster.get(POLICY_BINDING, None, name):
                message = f"{POLICY_BINDING.name} {name} is missing, so the operator may change more than the caBundle"
                yield warning(message, "upgrade or sync the chart")
            governed = [each for each in self._governed_namespaces(all_namespaces) if not served or each in served]
            refusals = {each: self._refusal_of_dry_run(kinds.POD, each, probe.probe_pod(name)) for each in governed}
            gaps = {each: probe.probe_gap(name, each, refusal) for each, refusal in refusals.items()}
            yield from doctor.of_webhook(name, bool(configuration and configuration.ca_bundle), gaps)

    def _check_validation(self) -> Iterator[Finding]:
        validating = (pod for pod in self._operator_pods() if _setting(pod, "WEBHOOK_VALIDATES") == "true")
        installed = {_setting(pod, "WEBHOOK_NAME"): _account_and_namespaces(pod)[1] for pod in validating}
        for name, served in installed.items():
            configuration = probe.WebhookConfiguration.read(
                self._cluster.get(review.VALIDATING_CONFIGURATION, None, name)
            )
            namespace = served[0] if served and self.namespace not in served else self.namespace
            refusal = self._refusal_of_dry_run(kinds.JOB_DEFINITION, namespace, review.PROBE)
            yield doctor.of_validation(name, configuration, refusal)

    def _governed_namespaces(self, all_namespaces: bool) -> list[str]:
        labels = names.GOVERN_LABEL + ("" if all_namespaces else f",kubernetes.io/metadata.name={self.namespace}")
        found = self._cluster.find(kinds.NAMESPACE, None, labels)
        live = (each for each in found if "deletionTimestamp" not in each["metadata"])
        return [each["metadata"]["name"] for each in live if not probe.namespace_gap(each, self._api.namespace)]

    def _refusal_of_dry_run(self, kind: Kind, namespace: str, body: Json) -> str | None:
        reply = self._cluster.send("POST", kind.path(namespace), body, query={"dryRun": "All"})
        if reply.is_success:
            return None
        error = transport.error_of(reply)
        if isinstance(error, AccessDenied) and f'cannot create resource "{kind.plural}"' in str(error):
            raise error
        return str(error)

    def _check_leaders(self) -> Iterable[Finding]:
        """Two leaders displace each other in turn, so /readyz would show the problem only half of the time."""
        leases = [each for each in held_leases_everywhere(self._cluster) if not has_expired(each, self._cluster.now())]
        return doctor.of_leaders(leases, self._cluster.find(kinds.JOB_EPOCH, None)) if len(leases) > 1 else []

    def _check_lease(self) -> list[Finding]:
        if leader := find_leader(self._cluster, self._api):
            return [ok(f"held by {leader}")]
        return [problem("no operator leads, so nothing starts", 'see "No leader" in docs/runbook.md')]

    def _check_readiness(self) -> Iterator[Finding]:
        if self._api.url:
            yield _readiness(self._api.url, self._api.probe("/readyz"))
            return
        # Ask each pod directly, since the Service sends no requests to a pod that is not ready.
        for pod in self._operator_pods():
            meta, container = pod["metadata"], pod["spec"]["containers"][0]
            check = container.get("readinessProbe", {}).get("httpGet")
            if check and pod["status"].get("phase") == "Running":
                ports = {each.get("name"): each["containerPort"] for each in container.get("ports", [])}
                target = f"{check['scheme'].lower()}:{meta['name']}:{ports.get(check['port'], check['port'])}"
                path = f"{kinds.POD.path(meta['namespace'])}/{target}/proxy/readyz"
                yield _readiness(meta["name"], self._cluster.send("GET", path))

    def _check_holds(self, all_namespaces: bool) -> list[Finding]:
        # JobHolds have a check of their own, which needs no operator.
        runs = [run for run in self.history(phases=LAUNCHED_PHASES, all_namespaces=all_namespaces) if not run.hold]
        silent = {}
        with suppress(AccessDenied):
            silent = states.silent_workers(self.job_workers(all_namespaces=all_namespaces))
        stuck, fix = states.stuck_runs(runs, silent), 'see "Stuck holds" in docs/runbook.md'
        findings = [problem(f"{run.namespace}/{run.name}: {run.message}", fix) for run in stuck]
        others = " apart from those of silent workers" if silent else ""
        return findings or [ok(f"the API answers; {len(runs)} active, none without evidence{others}")]

    def _check_workers(self, all_namespaces: bool) -> Iterator[Finding]:
        for worker in self.workers(all_namespaces=all_namespaces):
            if worker.problem:
                yield problem(f"{worker.key}: {worker.problem}", 'see "Workers that get no runs" in docs/runbook.md')

    def _check_job_workers(self, all_namespaces: bool) -> Iterator[Finding]:
        listed = self.job_workers(all_namespaces=all_namespaces)
        silent = states.silent_workers(listed)
        for key, worker in silent.items():
            jobs, cause = ", ".join(job.name for job in worker.spec.jobs), worker.status.get("message")
            yield problem(f"{key} may be running {jobs}: {cause}", 'see "Silent workers" in docs/runbook.md')
        if listed and not silent:
            yield ok(f"{len(listed)}, none without evidence")

    def _check_job_holds(self, all_namespaces: bool) -> list[Finding]:
        holds = map(JobHold.read, self._cluster.find(kinds.JOB_HOLD, self._scope(all_namespaces)))
        given = [hold for hold in holds if hold.given and not hold.phase.final]
        findings = [finding for hold in given for finding in doctor.of_job_hold(hold)]
        return findings or ([ok(f"{len(given)} given, none without evidence")] if given else [])

    def _check_objects(self, kind: Kind, all_namespaces: bool) -> list[Finding]:
        objects = list(map(_READERS[kind], self._cluster.find(kind, self._scope(all_namespaces))))
        findings = [finding for each in objects for finding in doctor.of_object(kind, each)]
        if jobs := [each for each in objects if isinstance(each, JobDefinition)]:
            findings += [*doctor.of_links(jobs), *self._check_secrets(jobs)]
        if selecting := [each for each in objects if not isinstance(each, JobDefinition) and doctor.selectors_of(each)]:
            findings += _run_check(kind.name, partial(self._check_selectors, kind, selecting, all_namespaces))
        return findings or ([ok(f"{len(objects)} valid")] if objects else [])

    def _check_secrets(self, jobs: list[JobDefinition]) -> Iterator[Finding]:
        """Asks only for a Secret's metadata. If the caller may not read it, there is no finding."""
        for job in jobs:
            if job.spec and (notify := job.spec.notify):
                path = SECRET.path(job.meta.namespace, notify.secret)
                if self._cluster.send("GET", path, headers={"Accept": _METADATA_ONLY}).status_code == 404:
                    yield doctor.missing_secret(job.meta, notify.secret)

    def _check_selectors(self, kind: Kind, rules: list[Constraint | Policy], all_namespaces: bool) -> list[Finding]:
        reach = self._scope(all_namespaces or not kind.namespaced)
        jobs = list(map(Meta.read, self._cluster.each(kinds.JOB_DEFINITION, reach, metadata_only=True)))
        return [finding for rule in rules for finding in doctor.of_selector(kind, rule, jobs)]


def _setting(pod: Json, name: str) -> str:
    settings = {each["name"]: each.get("value", "") for each in pod["spec"]["containers"][0].get("env", [])}
    return str(settings.get(f"JOBGATE_{name}", ""))


def _account_and_namespaces(pod: Json) -> tuple[str, tuple[str, ...]]:
    served = _setting(pod, "NAMESPACES").replace(",", " ").split()
    return pod["spec"].get("serviceAccountName", "default"), tuple(served)


def _readiness(whom: str, reply: httpx.Response) -> Finding:
    if reply.is_success:
        return ok(f"{whom} reaches MongoDB")
    if reply.status_code != 503 or transport.problem_of(reply):
        raise transport.error_of(reply)
    superseded = reply.text.startswith("another operator")
    fix = doctor.TWO_LEADERS if superseded else 'see "MongoDB away" in docs/runbook.md'
    return problem(f"{whom}: {reply.text.strip()[:500]}", fix)


def _run_check(name: str, check: Callable[[], Iterable[Finding]]) -> list[Finding]:
    try:
        findings = list(check())
    except AccessDenied as error:
        findings = [Finding(level="Unchecked", message=str(error))]
    except JobError as error:
        findings = [problem(str(error), f"fix any problem above first. {_ELSEWHERE}")]
    return [each.but(check=name) for each in findings]
