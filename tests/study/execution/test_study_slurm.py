"""A study on a real Slurm: one node, on loopback, in a temporary folder."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml
from manual import ROOT, blocks, shell
from study_support import assert_same, chunks, run, wait_for

import simstudy
from simstudy import InputError

PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch", "srun", "scontrol", "scancel", "squeue", "sinfo")
CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
KillWait=2
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0,requeue_delay=1
SlurmdParameters=config_overrides
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
NodeName={host} NodeAddr=127.0.0.1 CPUs=16 RealMemory=4000
PartitionName=short Nodes={host} Default=YES State=UP
"""


def output(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=60).stdout.strip()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture
def cluster(monkeypatch):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:/usr/sbin")
    if absent := [name for name in PROGRAMS if not shutil.which(name)]:
        pytest.skip(f"Slurm is not installed: there is no {', '.join(absent)}")
    if os.geteuid() != 0:
        pytest.skip("Only root can start a Slurm node")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm")))  # a socket's path must be short

        def daemon(*command):
            process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            stack.callback(process.wait, 60)
            stack.callback(process.terminate)

        for name in ("state", "spool"):
            (folder / name).mkdir()
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))
        host = socket.gethostname().split(".")[0]
        (folder / "slurm.conf").write_text(CONFIG.format(host=host, folder=folder, ports=(free_port(), free_port())))
        monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        if int(output("slurmd", "-V").split()[1].split(".")[0]) >= 24:  # older versions refuse this setting
            (folder / "cgroup.conf").write_text("CgroupPlugin=disabled\n")
        files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        daemon("munged", "-F", "--force", *(f"--{option}={folder}/munge.{name}" for option, name in files.items()))
        wait_for((folder / "munge.socket").exists)
        daemon("slurmctld", "-D")
        daemon("slurmd", "-D")
        wait_for(lambda: output("sinfo", "-h", "-o", "%t") == "idle")
        stack.callback(wait_for, lambda: not output("squeue", "-h"))
        stack.callback(output, "scancel", "--partition=short")
        yield


@pytest.mark.long
def test_a_study_survives_a_requeue(cluster):
    study = ("methods.ols.pause=0.1", "replications=30")
    slurm = ("executor=slurm", "executor={shards:2,cpus:1,partition:short,minutes:30,memory_gb:1.5,save_seconds:0.2}")
    with pytest.raises(RuntimeError, match=r"Slurm refused.*partition"):
        run("a", *study, *slurm, "executor.partition=absent")
    assert run("a", *study, *slurm).missing > 0

    def logs():
        return "".join(path.read_text() for path in Path("a/slurm").glob("*_log.out"))

    wait_for(lambda: chunks("a") and logs().count("fits to compute") == 2)
    job = output("squeue", "-h", "-t", "running", "-o", "%i").split()[0]
    output("scancel", "--signal=USR2", job)  # what Slurm sends before a time limit or a preemption
    wait_for(lambda: output("squeue", "-h", "-j", job, "-o", "%t") == "PD")
    assert simstudy.load("a").missing > 0
    time.sleep(2)  # Slurm refuses to start a job in the second in which it revoked the job's last credential
    output("scontrol", "update", f"JobId={job}", "StartTime=now")  # a requeued job would wait for two minutes
    wait_for(lambda: not output("squeue", "-h"), 180)

    assert "Requeued job" in logs()
    assert "Traceback" not in logs()
    assert logs().count("fits to compute") == 3
    expected = run("b", "replications=30")
    assert_same(simstudy.load("a"), expected)
    assert_same(run("a", *study, *slurm), expected)
    assert not output("squeue", "-h")


@pytest.mark.long
def test_the_commands_in_the_manual(cluster):
    """Slurm's block, and then the script for other schedulers as its first task."""
    slurm, other = blocks(ROOT / "docs/clusters.md", "sh")
    study = {"replications": 2, "conditions": {"n": 50}, "population": "regression", "methods": ["ml"]}
    Path("study.yaml").write_text(yaml.safe_dump(study))
    shell(slurm)
    wait_for(lambda: not output("squeue", "-h"), 180)
    assert list(simstudy.load("runs/study").fits["replication"]) == [1, 2]
    Path("study.yaml").write_text(yaml.safe_dump(study | {"replications": 80}))
    shell(other, SGE_TASK_ID="1")
    assert simstudy.load("runs/study").fits["replication"].iloc[-1] > 40


@pytest.mark.long
def test_lavaan_as_an_r_method_equals_ml(cluster):
    if not shutil.which("Rscript") or output("Rscript", "-e", "cat(require(lavaan))") != "TRUE":
        pytest.skip("R's lavaan is not installed")
    study = {"replications": 4, "conditions": {"n": 200}, "population": "mimic", "methods": ["ml", "lavaan_ml"]}
    run("a", "executor=slurm", "executor={shards:1,cpus:1}", study=study, plugins=[ROOT / "examples/peers/lavaan.R"])
    wait_for(lambda: not output("squeue", "-h"), 180)
    results = simstudy.load("a")
    assert list(results.fits["status"]) == ["ok"] * 8
    ours, theirs = (
        rows[["estimate", "se"]].to_numpy() for _, rows in results.estimates.groupby("method", observed=True)
    )
    assert theirs == pytest.approx(ours, abs=1e-4)


def test_without_slurm_nothing_is_written(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match="not on the PATH"):
        run("a", "executor=slurm")
    assert not Path("a").exists()
