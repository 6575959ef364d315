"""A task scheduler, ticks and a clock in virtual time. This file also runs on MicroPython."""

from moteclaw.runtime import system

_TICKS_PERIOD = 1 << 30
_UNSET_CLOCK_EPOCH = 946_684_800


class Sleep:
    def __init__(self, duration_ms):
        self.duration_ms = duration_ms

    def __iter__(self):
        yield self.duration_ms

    __await__ = __iter__


class Task:
    def __init__(self, coroutine, wake_at):
        self.coroutine, self.wake_at = coroutine, wake_at
        self.is_cancelled = False

    def cancel(self):
        self.is_cancelled = True


class VirtualSystem:
    """Replaces the functions of `moteclaw.runtime.system`. Times are in whole seconds."""

    def __init__(self, unix_time):
        self.now, self.tasks = 0, []
        self.clock_offset, self.is_clock_set = unix_time, True
        system.spawn, system.sleep_ms = self.spawn, Sleep
        system.ticks_ms = lambda: (self.now * 1000 - 200_000) % _TICKS_PERIOD  # wraps at 200 s
        system.ticks_diff = lambda later, earlier: (later - earlier) % _TICKS_PERIOD
        system.ticks_add = lambda ticks, delta_ms: (ticks + delta_ms) % _TICKS_PERIOD
        system.is_clock_set = lambda: self.is_clock_set
        system.get_unix_time = lambda: (
            self.now + (self.clock_offset if self.is_clock_set else _UNSET_CLOCK_EPOCH)
        )
        system.collect = system.collect_garbage = lambda: None
        system.MEMORY_SCALE, system.free_heap_bytes = 1, 100_000

    def spawn(self, coroutine):
        self.tasks.append(Task(coroutine, self.now))
        return self.tasks[-1]

    def run_until(self, end_time, before_resume):
        """Run every task that is due by `end_time`, and call `before_resume()` before each."""
        tasks = self.tasks
        while tasks:
            task = tasks[0]
            for other in tasks:
                if other.wake_at < task.wake_at:
                    task = other
            if task.wake_at > end_time:
                break
            tasks.remove(task)
            if task.is_cancelled:
                task.coroutine.close()
                continue
            self.now = max(self.now, task.wake_at)
            before_resume()
            try:
                duration_ms = task.coroutine.send(None)
            except StopIteration:
                continue
            task.wake_at = self.now + (duration_ms + 999) // 1000
            tasks.append(task)
        self.now = max(self.now, end_time)

    def drop_tasks(self):
        while self.tasks:
            self.tasks.pop().coroutine.close()
