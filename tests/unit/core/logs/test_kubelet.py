import pytest

from jobgate.core.logs.kubelet import says_log_is_gone

FILE = "/var/log/pods/shop_backup-2mzd9_6044026e-98dc-40c7-9287-2110844edd27/main/0.log"


@pytest.mark.parametrize(
    ("body", "gone"),
    [
        ("unable to retrieve container logs for containerd://0a1b", True),
        (f'failed to try resolving symlinks in path "{FILE}": lstat {FILE}: no such file or directory', True),
        (f'failed to open log file "{FILE}": open {FILE}: no such file or directory', True),
        ("", False),
        ("begun\n", False),
        ('failed to open log file "/data/backup.log": permission denied\n', False),
        (f'begun\nfailed to open log file "{FILE}": permission denied\n', False),
    ],
)
def test_a_kubelets_error_is_not_taken_for_the_log(body, gone):
    assert says_log_is_gone(body.encode()) == gone
