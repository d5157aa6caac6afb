"""What the socket calls do on Linux. A test runs this on the kernel's sockets, and then on the preloaded library's.

The peer is harness/echo_peer.py. Its address is the first argument.
"""

import asyncio
import contextlib
import ctypes
import errno
import fcntl
import os
import random
import select
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import termios
import threading
import time
import unittest
from concurrent.futures import ThreadPoolExecutor

PEER = sys.argv.pop(1)
ECHO, CALL_BACK, RESET, SILENT, CLOSED = ((PEER, port) for port in (7, 8, 9, 10, 11))
PATIENCE = 20
libc = ctypes.CDLL(None, use_errno=True)


def connected(address=ECHO, family=socket.AF_INET):
    made = socket.socket(family)
    made.connect(address)
    return made


def readable(one):
    return select.select([one], [], [], PATIENCE)[0] == [one]


def be_called(listener):
    """The peer connects to the listener, and echoes."""
    with connected(CALL_BACK) as request:
        request.sendall(b"%d\n" % listener.getsockname()[1])


def echoed(connection, payload):
    with ThreadPoolExecutor(1) as thread:
        thread.submit(connection.sendall, payload)
        return connection.recv(len(payload), socket.MSG_WAITALL)


class Case(unittest.TestCase):
    def fails(self, number, call, *arguments):
        with self.assertRaises(OSError) as caught:
            call(*arguments)
        self.assertEqual(errno.errorcode[caught.exception.errno], errno.errorcode[number])


class Tcp(Case):
    def test_a_blocking_call_moves_everything(self):
        payload = random.Random(1).randbytes(5_000_000)
        with connected() as connection:
            self.assertTrue(echoed(connection, payload) == payload)
            self.assertEqual(connection.getpeername(), ECHO)
            self.assertNotEqual(connection.getsockname()[0], "0.0.0.0")

    def test_every_form_of_sending_and_receiving(self):
        with connected() as connection, tempfile.TemporaryFile() as file:
            file.write(b"..file" + bytes(200_000))
            file.flush()
            os.write(connection.fileno(), b"a")
            os.writev(connection.fileno(), [b"b", b"", b"cd"])
            connection.sendmsg([b"e", b"f"])
            self.assertEqual(os.sendfile(connection.fileno(), file.fileno(), 2, 4), 4)
            self.assertEqual(connection.recv(10, socket.MSG_PEEK | socket.MSG_WAITALL), b"abcdeffile")
            self.assertEqual(fcntl.ioctl(connection, termios.FIONREAD, bytes(4)), struct.pack("i", 10))
            first, second = bytearray(2), bytearray(3)
            self.assertEqual((os.readv(connection.fileno(), [first, second]), first + second), (5, b"abcde"))
            self.assertEqual(os.read(connection.fileno(), 1), b"f")
            self.assertEqual(connection.recvmsg(100)[:3], (b"file", [], 0))
            self.assertEqual(os.sendfile(connection.fileno(), file.fileno(), 6, 10**6), 200_000)

    def test_a_half_closed_connection_still_receives(self):
        with connected() as connection:
            connection.sendall(b"last")
            connection.shutdown(socket.SHUT_WR)
            self.assertEqual((connection.recv(9, socket.MSG_WAITALL), connection.recv(9)), (b"last", b""))
            self.fails(errno.EPIPE, connection.send, b"more")

    def test_writing_after_the_end_raises_sigpipe_unless_told_not_to(self):
        caught = []
        self.addCleanup(signal.signal, signal.SIGPIPE, signal.signal(signal.SIGPIPE, lambda *_: caught.append(1)))
        with connected() as connection:
            connection.shutdown(socket.SHUT_WR)
            self.fails(errno.EPIPE, connection.send, b"x", socket.MSG_NOSIGNAL)
            self.assertEqual(caught, [])
            self.fails(errno.EPIPE, connection.send, b"x")
            self.assertEqual(caught, [1])

    def test_errors_come_once_and_by_their_names(self):
        with socket.socket() as fresh:
            self.fails(errno.ENOTCONN, fresh.recv, 1)
            self.fails(errno.ENOTCONN, fresh.getpeername)
            self.fails(errno.EINVAL, fresh.accept)
            self.fails(errno.ECONNREFUSED, fresh.connect, CLOSED)
            fresh.connect(ECHO)
            self.fails(errno.EISCONN, fresh.connect, ECHO)
        with connected(RESET) as connection:
            connection.send(b"x")
            self.fails(errno.ECONNRESET, connection.recv, 1)
            self.assertEqual(connection.recv(1), b"")
        with socket.socket() as fresh:
            self.fails(errno.ENETUNREACH, fresh.connect, ("192.0.2.1", 80))
            self.fails(errno.EADDRNOTAVAIL, fresh.bind, ("192.0.2.1", 80))

    def test_a_connection_that_does_not_block(self):
        for address, error in ((ECHO, 0), (CLOSED, errno.ECONNREFUSED)):
            with socket.socket() as connection:
                os.set_blocking(connection.fileno(), False)
                self.assertTrue(fcntl.fcntl(connection, fcntl.F_GETFL) & os.O_NONBLOCK)
                self.assertEqual(connection.connect_ex(address), errno.EINPROGRESS)
                self.assertEqual(select.select([], [connection], [], PATIENCE)[1], [connection])
                errors = [connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) for _ in range(2)]
                self.assertEqual(errors, [error, 0])
        with connected(SILENT) as connection:
            connection.setblocking(False)
            self.fails(errno.EAGAIN, connection.recv, 1)
            self.fails(errno.EAGAIN, lambda: [connection.send(bytes(100_000)) for _ in range(1000)])

    def test_a_timeout_and_a_signal_end_a_wait(self):
        def interrupt(*_):
            raise InterruptedError(errno.EINTR, "")

        with connected(SILENT) as connection:
            self.addCleanup(signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, interrupt))
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            self.fails(errno.EINTR, connection.recv, 1)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", 0, 50_000))
            self.fails(errno.EAGAIN, connection.recv, 1)

    def test_a_server_on_either_family(self):
        for family, peer in ((socket.AF_INET, PEER), (socket.AF_INET6, f"::ffff:{PEER}")):
            with socket.socket(family) as listener, socket.socket() as second:
                listener.bind(("", 0))
                listener.listen()
                self.fails(errno.EADDRINUSE, socket.create_server, ("", listener.getsockname()[1]))
                be_called(listener)
                connection, address = listener.accept()
                with connection:
                    self.assertEqual((address[0], echoed(connection, b"hello")), (peer, b"hello"))
                self.assertEqual(second.getsockname(), ("0.0.0.0", 0))

    def test_a_shutdown_wakes_another_thread(self):
        connection, listener = map(self.enterContext, (connected(SILENT), socket.create_server(("", 0))))
        with ThreadPoolExecutor(2) as threads:
            reading, accepting = threads.submit(connection.recv, 1), threads.submit(listener.accept)
            time.sleep(0.1)
            for one in (connection, listener):
                one.shutdown(socket.SHUT_RDWR)
            self.assertEqual(reading.result(PATIENCE), b"")
            self.fails(errno.EINVAL, accepting.result, PATIENCE)

    def test_many_threads_at_once(self):
        def converse(seed):
            payloads = [random.Random(seed).randbytes(size) for size in (1, 1000, 60_000) * 5]
            with connected() as connection:
                return all(echoed(connection, payload) == payload for payload in payloads)

        with ThreadPoolExecutor(8) as threads:
            self.assertTrue(all(threads.map(converse, range(24))))

    def test_a_connection_goes_on_while_the_program_never_waits_for_it(self):
        with socket.create_server(("", 0)) as listener:
            be_called(listener)
            listener.setblocking(False)
            deadline, accepted = time.monotonic() + PATIENCE, None
            while not accepted and time.monotonic() < deadline:
                time.sleep(0.1)
                with contextlib.suppress(BlockingIOError):
                    accepted = listener.accept()[0]
            accepted.close()


class Descriptors(Case):
    def test_a_copy_keeps_the_connection_open(self):
        with connected() as connection:
            copy, target = connection.dup(), os.open(os.devnull, os.O_RDONLY)
        with copy:
            os.dup2(copy.fileno(), target)
        with socket.socket(fileno=target) as last:
            self.assertEqual((last.type, echoed(last, b"still")), (socket.SOCK_STREAM, b"still"))

    def test_a_number_is_a_files_again_however_the_socket_was_closed(self):
        reading, writing = os.pipe()
        for close in (os.close, lambda one: os.closerange(one, one + 1), lambda one: libc.syscall(3, one)):
            number = connected().detach()
            close(number)
            self.assertEqual(fcntl.fcntl(writing, fcntl.F_DUPFD, number), number)
            os.write(number, b"x")
            self.assertEqual(os.read(reading, 1), b"x")
            os.close(number)

    def test_a_stream_of_the_c_librarys(self):
        libc.fdopen.restype = ctypes.c_void_p
        number = connected().detach()
        stream, line = ctypes.c_void_p(libc.fdopen(number, b"r+")), ctypes.create_string_buffer(20)
        libc.fputs(b"a line\n", stream)
        libc.fflush(stream)
        libc.fgets(line, len(line), stream)
        self.assertEqual((line.value, libc.fileno(stream), libc.fclose(stream)), (b"a line\n", number, 0))
        self.fails(errno.EBADF, os.fstat, number)

    def test_a_child_process_leaves_the_connection_alone(self):
        with connected() as connection:
            self.assertEqual(subprocess.run([sys.executable, "-S", "-c", ""]).returncode, 0)
            if (child := os.fork()) == 0:
                connection.close()
                os._exit(0)
            self.assertEqual((os.waitpid(child, 0)[1], echoed(connection, b"whole")), (0, b"whole"))


class Waiting(Case):
    def setUp(self):
        self.connection = self.enterContext(connected())
        self.reading, self.writing = (
            self.enterContext(open(one, mode, 0)) for one, mode in zip(os.pipe(), ("rb", "wb"), strict=True)
        )

    def check(self, ready):
        """`ready` waits for that long, and returns the descriptors that are readable."""
        self.assertEqual(ready(0.05), set())
        for send, source in ((self.writing.write, self.reading), (self.connection.send, self.connection)):
            threading.Timer(0.05, send, [b"x"]).start()
            self.assertEqual(ready(PATIENCE), {source.fileno()})
            self.assertEqual(os.read(source.fileno(), 1), b"x")
        self.connection.send(b"x")
        self.writing.write(b"x")
        self.assertTrue(readable(self.connection))
        for _ in range(2):
            self.assertEqual(ready(0), {self.reading.fileno(), self.connection.fileno()})

    def test_select(self):
        both = [self.reading.fileno(), self.connection.fileno()]
        self.check(lambda seconds: set(select.select(both, [], both, seconds)[0]))

    def test_select_keeps_to_the_set_when_it_is_given_the_limit_of_descriptors(self):
        words = (ctypes.c_uint64 * 64)(*[0] * 16, *[2**64 - 1] * 48)
        words[self.connection.fileno() // 64] = 1 << self.connection.fileno() % 64
        self.assertEqual((libc.select(4096, None, words, None, None), words[16:]), (1, [2**64 - 1] * 48))

    def test_poll(self):
        waiting = select.poll()
        for one in (self.reading, self.connection):
            waiting.register(one, select.POLLIN)
        self.check(lambda seconds: set(dict(waiting.poll(1000 * seconds))))

    def test_epoll(self):
        with select.epoll() as waiting:
            for one in (self.reading, self.connection):
                waiting.register(one, select.EPOLLIN)
            self.fails(errno.EEXIST, waiting.register, self.connection)
            self.check(lambda seconds: set(dict(waiting.poll(seconds))))
            self.connection.close()
            self.assertEqual(waiting.poll(0), [(self.reading.fileno(), select.EPOLLIN)])

    def test_epoll_by_edges_and_once(self):
        event = [(self.connection.fileno(), select.EPOLLIN)]
        with select.epoll() as waiting:
            waiting.register(self.connection, select.EPOLLIN | select.EPOLLET)
            for _ in range(2):
                self.connection.send(b"x")
                self.assertEqual((waiting.poll(PATIENCE), waiting.poll(0.05)), (event, []))
            waiting.modify(self.connection, select.EPOLLIN | select.EPOLLONESHOT)
            self.assertEqual(waiting.poll(PATIENCE), event)
            self.connection.shutdown(socket.SHUT_WR)
            self.assertEqual(waiting.poll(0.1), [])
            waiting.modify(self.connection, select.EPOLLRDHUP)
            self.assertEqual(waiting.poll(PATIENCE)[0][1], select.EPOLLRDHUP | select.EPOLLHUP)

    def test_another_thread_adds_a_socket_to_an_epoll_that_waits(self):
        with select.epoll() as waiting:
            threading.Timer(0.1, waiting.register, [self.connection, select.EPOLLOUT]).start()
            self.assertEqual(waiting.poll(PATIENCE), [(self.connection.fileno(), select.EPOLLOUT)])

    @unittest.skipIf(os.environ.get("UNDER_GRAMINE"), "Gramine cannot wait for an epoll descriptor")
    def test_an_epoll_descriptor_can_itself_be_waited_for(self):
        with select.epoll() as inner, select.epoll() as outer:
            inner.register(self.connection, select.EPOLLIN)
            outer.register(inner, select.EPOLLIN)
            self.assertEqual(outer.poll(0.05), [])
            self.connection.send(b"x")
            self.assertTrue(outer.poll(PATIENCE) and readable(inner))

    def test_asyncio(self):
        async def converse(line):
            reader, writer = await asyncio.open_connection("echo.example", ECHO[1])
            writer.write(line)
            answer = await reader.readline()
            writer.close()
            return answer

        async def converse_all():
            return await asyncio.gather(*map(converse, lines))

        lines = [b"%d\n" % number for number in range(30)]
        self.assertEqual(asyncio.run(converse_all()), lines)


class Udp(Case):
    def test_datagrams_keep_their_bounds(self):
        with socket.socket(type=socket.SOCK_DGRAM) as one:
            one.settimeout(PATIENCE)
            for size in (0, 1, 1300, 9000):
                payload = random.Random(size).randbytes(size)
                one.sendto(payload, ECHO)
                self.assertEqual(one.recvfrom(65536), (payload, ECHO))
            self.fails(errno.EDESTADDRREQ, one.send, b"x")
            self.fails(errno.EMSGSIZE, one.sendto, bytes(65508), ECHO)
            self.fails(errno.ENETUNREACH, one.sendto, b"x", ("192.0.2.1", 7))
            with socket.socket(type=socket.SOCK_DGRAM) as other:
                self.fails(errno.EADDRINUSE, other.bind, one.getsockname())
            one.connect(ECHO)
            one.sendmsg([b"lo", b"ng"])
            self.assertEqual(one.recv(9, socket.MSG_PEEK), b"long")
            self.assertEqual(one.recvmsg(2), (b"lo", [], socket.MSG_TRUNC, ECHO))
            one.setblocking(False)
            self.fails(errno.EAGAIN, one.recv, 1)


class Names(Case):
    def test_a_name_and_an_address(self):
        found = socket.getaddrinfo("echo.example", "telnet", type=socket.SOCK_STREAM, flags=socket.AI_CANONNAME)
        self.assertEqual([one[3:] for one in found], [("echo.example", (PEER, 23))])
        self.assertEqual(socket.gethostbyname_ex("echo.example"), ("echo.example", [], [PEER]))
        self.assertEqual(socket.gethostbyaddr(PEER)[0], "echo.example")
        self.assertEqual(socket.getnameinfo((PEER, 23), 0), ("echo.example", "telnet"))

    def test_an_answer_that_needs_tcp(self):
        self.assertEqual(len(socket.getaddrinfo("many.example", 80, socket.AF_INET, socket.SOCK_STREAM)), 100)

    def test_a_name_that_nobody_has(self):
        with self.assertRaises(socket.gaierror) as caught:
            socket.getaddrinfo("none.example", 80)
        self.assertEqual(caught.exception.errno, socket.EAI_NONAME)


if __name__ == "__main__":
    unittest.main()
