"""Event loops on one virtual clock. Each stands for a process, which can be paused or killed."""

import asyncio
import concurrent.futures
import contextvars
import heapq
import itertools
from collections import deque

_MOST_TURNS = 300_000
_ONE_TURN = range(50)  # callbacks


class Stuck(Exception):
    """The history does not come to an end."""


class Callback(list):
    """A loop, a context, a function and its arguments. There are so many that a class with `__init__` is too slow."""

    __slots__ = ()

    def cancel(self):
        self[2] = None


class Task(asyncio.Task):
    """Hashed by its number and not its address, so that a set of tasks has one order in every run."""

    def __init__(self, coroutine, number, **options):
        self.number = number
        super().__init__(coroutine, **options)

    def __hash__(self):
        return self.number


class Scheduler:
    """Runs the callbacks of all loops in one fixed order. Time moves only when none is ready."""

    def __init__(self):
        self.now = 0.0
        self.numbers = itertools.count()
        self.ready = deque()
        self.timers = []
        self.loops = []
        self.running = None  # the loop that asyncio takes for the running one
        self.errors = []  # what asyncio would have logged

    def run(self, main):
        timers = self.timers
        for _ in range(_MOST_TURNS):
            self._run_ready()
            if main.done():
                return main.result()
            if not self.ready:
                if not timers:
                    break
                when, _, callback = heapq.heappop(timers)
                if callback[2] is not None:
                    self.now = max(self.now, when)
                    self.ready.append(callback)
        raise Stuck

    def _run_ready(self):
        ready, running = self.ready, self.running
        for _ in _ONE_TURN:
            if not ready:
                break
            loop, context, function, arguments = callback = ready.popleft()
            if loop.held is not None:
                loop.held.append(callback)
            elif function is not None:
                if loop is not running:
                    self.running = running = loop
                    asyncio._set_running_loop(loop)
                context.run(function, *arguments)

    def close(self):
        """Unwind every task, so that no `finally` block is left for the garbage collector to run in a later history."""
        for loop in self.loops:
            loop.resume()
        while tasks := [task for loop in self.loops for task in loop.tasks]:
            for task in tasks:
                task.cancel()
            self._run_ready()
        for loop in self.loops:
            loop.closed = True
        asyncio._set_running_loop(None)


class Loop(asyncio.AbstractEventLoop):
    def __init__(self, scheduler, process=None):
        self.scheduler = scheduler
        self.process = process
        self.tasks = {}
        self.held = None  # while it is stopped, the callbacks that have come due
        self.closed = False
        self.get_debug = bool  # every future asks, and this says False without a Python call
        scheduler.loops.append(self)

    def suspend(self):
        """Run nothing more. A process that is never resumed has crashed."""
        if self.held is None:
            self.held = []

    def resume(self):
        self.scheduler.ready.extend(self.held or ())
        self.held = None

    def time(self):
        return self.scheduler.now

    def call_soon(self, function, *arguments, context=None):
        callback = Callback((self, contextvars.copy_context() if context is None else context, function, arguments))
        self.scheduler.ready.append(callback)
        return callback

    call_soon_threadsafe = call_soon

    def call_later(self, delay, function, *arguments, context=None):
        return self._call_at(self.scheduler.now + delay, function, arguments, context)

    def call_at(self, when, function, *arguments, context=None):
        return self._call_at(when, function, arguments, context)

    def _call_at(self, when, function, arguments, context):
        callback = Callback((self, contextvars.copy_context() if context is None else context, function, arguments))
        heapq.heappush(self.scheduler.timers, (when, next(self.scheduler.numbers), callback))
        return callback

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coroutine, *, name=None, context=None):
        task = Task(coroutine, next(self.scheduler.numbers), loop=self, name=name, context=context)
        self.tasks[task] = None
        task.add_done_callback(self.tasks.pop)
        return task

    def call_exception_handler(self, context):
        self.scheduler.errors.append(context)

    def is_running(self):
        return not self.closed

    def is_closed(self):
        return self.closed


class Executor:
    """Stands in for a pool of threads. A thread is a callback that runs a moment later."""

    def __init__(self, *_):
        pass

    def submit(self, function, *arguments):
        future = concurrent.futures.Future()
        future.set_running_or_notify_cancel()

        def work():
            try:
                future.set_result(function(*arguments))
            except Exception as error:
                future.set_exception(error)

        asyncio.get_running_loop().call_later(0.0001, work)
        return future

    def shutdown(self, **_):
        pass


def deliver(future, outcome):
    """Give a future its result or its exception, unless it already has one."""
    if future.done():
        return
    if isinstance(outcome, Exception):
        future.set_exception(outcome)
    else:
        future.set_result(outcome)
