"""`with client.hold(...)`, as a tenant who has no token for the operator."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from jobgate import BlockedByOwnHold, Client, HoldLost, Unreachable, WaitTimeout, WrongState
from jobgate.client import held as held_module
from tests.support.kube import eventually
from tests.support.loopback import relay


@pytest.fixture
def client(ns, tmp_path):
    ns.job("migrate")
    ns.constraint("db", jobs=["migrate"])
    account = ns.account("dba", "jobgate-view", "jobgate-edit")
    with Client(kubeconfig=ns.kube.write_kubeconfig(tmp_path / account, ns.name, account)) as client:
        yield client


@pytest.mark.parallel
def test_a_block_holds_and_its_exception_fails_the_hold(client):
    with pytest.raises(KeyError), client.hold("db", reason="reindex") as held:
        (view,) = client.runs("hold:db")
        assert (view.name, view.token, view.hold.reason) == (held.name, held.token, "reindex")
        assert client.status(held.run_id).name == held.name
        # Another thread is not inside the block, so it waits like anyone else.
        with ThreadPoolExecutor() as pool, pytest.raises(WaitTimeout, match="was withdrawn"):
            pool.submit(client.hold, "db", timeout=2).result()
        raise KeyError
    assert client.wait(held.name, 30).phase == "Failed"
    with client.hold("db", shared=True, timeout=30) as one, client.hold("db", shared=True, timeout=30) as other:
        assert other.token > one.token > held.token
    assert client.wait(one.name, 30).ok


@pytest.mark.parallel
def test_the_block_sees_a_deletion_and_keeps_the_hold_until_it_ends(ns, client):
    with pytest.raises(HoldLost, match="was deleted"), client.hold("db") as held:
        held.check()
        ns.run("migrate-1")
        ns.delete("JobHold", held.name)
        ns.wait(held.name, "JobHold", phase="Stopping")
        ns.wait("migrate-1", reason="Constraint")
        held.sleep(30)
    eventually(lambda: ns.pods("migrate-1") and ns.get("JobHold", held.name) is None)


@pytest.mark.parallel
def test_a_wait_is_refused_even_through_a_reservation(ns, client):
    """The hold blocks migrate. That run has reserved a narrower constraint, which report needs."""
    ns.job("report")
    ns.job("unrelated")
    ns.constraint("wide", jobs=["migrate", "x", "y", "z"])
    ns.constraint("narrow", jobs=["migrate", "report"])
    with client.hold("wide") as held:
        ns.run("migrate-1")
        ns.wait("migrate-1", reason="Constraint")
        report = client.submit("report")
        with pytest.raises(BlockedByOwnHold, match=f"own hold {held.name}.*{report.name} was withdrawn"):
            client.wait(report, 30)
        with pytest.raises(BlockedByOwnHold):
            client.wait("migrate-1", 30)
        with pytest.raises(BlockedByOwnHold, match="is your own hold"):
            client.wait(held.name, 30)
        with pytest.raises(WaitTimeout):
            client.wait(client.submit("unrelated"), 1)
        ns.wait(report.name, phase="Aborted")
        assert ns.status("migrate-1")["phase"] == "Queued", "someone else requested it, so it stays"
        assert client.abort("migrate-1").phase == "Aborted"


@pytest.mark.parallel
def test_a_hold_after_a_failure_is_released_and_not_aborted(ns, client, kubelet):
    ns.job("migrate", holdAfterFailure=True)
    ns.run("migrate-1")
    kubelet.start("migrate-1")
    ns.wait("migrate-1", phase="Running")
    kubelet.finish("migrate-1", 1)
    ns.wait("migrate-1", phase="Failed")
    (view,) = client.runs("hold:migrate")
    with pytest.raises(WrongState, match=f"jobgate release {view.name}"):
        client.abort(view)
    assert client.release(view, "repaired by hand").reason == "Released"


def test_an_end_that_cannot_be_reported_names_the_release_command(ns, client, cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(held_module, "OUTAGE_SECONDS", 1)
    with relay(int(cluster.server.rpartition(":")[2])) as link:
        kubeconfig = ns.kube.write_kubeconfig(tmp_path / "far", ns.name, "dba", f"https://127.0.0.1:{link.port}")
        far = Client(kubeconfig=kubeconfig)
        held = far.hold("db")
    with far, pytest.raises(Unreachable, match=f"jobgate release {held.name} -n {ns.name}"):
        held.end()
    assert client.status(held.name).phase == "Running"
    ns.patch("JobHold", held.name, {"spec": {"process": {"ended": True}}})
