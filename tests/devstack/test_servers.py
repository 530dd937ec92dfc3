import asyncio
import socket
import stat
import subprocess

import asyncpg
import psutil
import pytest

from perdure.devstack import Servers, running, server
from perdure.errors import SetupError
from tests.devstack.probes import (
    alive,
    assert_data_is_kept,
    process_tree,
    query,
    store_data,
    until,
)


async def test_the_servers_are_private_and_durable(home, servers, monkeypatch):
    monkeypatch.setenv("LC_ALL", "POSIX")
    home.mkdir(mode=0o700)
    endpoints = await servers.start()

    assert await query(endpoints, "show server_encoding") == "UTF8"
    assert await query(endpoints, "show fsync") == "on"
    assert await query(endpoints, "show listen_addresses") == "127.0.0.1"
    assert await query(endpoints, "show unix_socket_directories") == ""
    with pytest.raises(asyncpg.InvalidPasswordError):
        await asyncpg.connect(endpoints.database_url, password="wrong")
    assert psutil.Process(servers.postgres.pid).uids().real != 0
    sockets = psutil.Process(servers.temporal.pid).net_connections()
    assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}
    assert {stat.S_IMODE(folder.stat().st_mode) for folder in (home, *home.iterdir())} == {0o700}

    processes = process_tree(servers.postgres, servers.temporal)
    servers.destroy()
    assert not alive(processes)
    assert not list(home.iterdir())


async def test_killed_servers_come_back_with_their_data_and_ports(home, servers):
    endpoints = await servers.start()
    await store_data(endpoints)
    for each in (servers.postgres, servers.temporal):
        processes = process_tree(each)
        await each.kill()
        assert not alive(processes)
        assert running(home) is None
        await each.start()
    assert running(home) == endpoints
    await assert_data_is_kept(endpoints)


async def test_a_start_ends_orphans_but_spares_a_stranger_with_the_old_pid(home, servers):
    await servers.postgres.start()
    postmaster, orphan, *_ = process_tree(servers.postgres)
    orphan.suspend()  # like a busy backend, it will not notice that its parent is gone
    postmaster.kill()
    await until(lambda: not alive([postmaster]))

    stranger = await asyncio.create_subprocess_exec("cat", stdin=asyncio.subprocess.PIPE)
    for name in ("postgres.json", "postgres/postmaster.pid"):
        file = home / "stack" / name
        file.write_text(file.read_text().replace(str(postmaster.pid), str(stranger.pid)))

    await Servers(home).postgres.start()
    assert not alive([orphan])
    assert servers.postgres.pid not in (None, stranger.pid)
    stranger.stdin.close()
    assert await stranger.wait() == 0


async def test_an_interrupted_first_start_is_done_again(home, servers):
    starting = asyncio.create_task(servers.start())
    await until((home / "stack" / "temporal.db").exists)
    servers.temporal.kill_blocking()
    starting.cancel()
    await asyncio.wait([starting])

    await store_data(await Servers(home, free_ports=True).start())


async def test_a_port_that_is_busy_or_taken_at_the_last_moment_does_no_harm(servers, monkeypatch):
    choose_ports = server.choose_ports
    await servers.temporal.start()
    await servers.temporal.kill()
    before = servers.temporal.ports

    with socket.create_server(("127.0.0.1", before["grpc"])):
        outdated = [before]
        monkeypatch.setattr(
            server,
            "choose_ports",
            lambda wanted: outdated.pop() if outdated else choose_ports(wanted),
        )
        await servers.temporal.start()
    assert servers.temporal.ports["grpc"] != before["grpc"]
    assert servers.temporal.ports["ui"] == before["ui"]


async def test_a_server_that_crashes_once_without_a_word_is_started_again(servers, monkeypatch):
    async def crash(ports, log):
        monkeypatch.delattr(servers.temporal, "_spawn")
        return subprocess.Popen(["false"])

    monkeypatch.setattr(servers.temporal, "_spawn", crash)
    await servers.temporal.start()
    assert servers.temporal.pid is not None


async def test_a_server_that_cannot_start_shows_its_log(home, servers):
    await servers.postgres.start()
    await servers.postgres.stop()
    with (home / "stack" / "postgres" / "postgresql.conf").open("a") as config:
        config.write("no_such_setting = 1\n")

    with pytest.raises(SetupError, match=r"(?s)PostgreSQL exited.*no_such_setting.*PERDURE_HOME"):
        await servers.start()
