"""The step loop, which reads sensors, runs rules and jobs, and updates outputs."""

from moteclaw.reflex.activity import restore_activity, save_activity_throttled
from moteclaw.reflex.arbitration import force_safe_outputs
from moteclaw.reflex.event_log import drop_events, flush_events
from moteclaw.reflex.events import report_engine_error
from moteclaw.reflex.loader import load_automations, load_devices
from moteclaw.reflex.notification_queue import (
    LEVEL_TRANSIENT,
    deliver_notifications,
    enqueue_notification,
)
from moteclaw.reflex.safe_hold import restore_safe_hold, save_safe_hold
from moteclaw.reflex.scheduler import Scheduler
from moteclaw.reflex.snapshot import restore_snapshot, roll_over_hour
from moteclaw.reflex.upgrade import report_upgrade
from moteclaw.reflex.validation import validate_records
from moteclaw.runtime import system
from moteclaw.storage import create_record_source

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from moteclaw.reflex.clock import Clock
    from moteclaw.reflex.context import EngineContext, Hardware, LogEvent
    from moteclaw.reflex.job import Job
    from moteclaw.reflex.output import Output
    from moteclaw.reflex.rule import Rule
    from moteclaw.reflex.sensor import Sensor

UNATTENDED_PROMPT = "[From %s, not from a person. Your answer is sent to the owner.] %s"
_POLL_MS = 10
_IDLE_MS = 60_000
_HOUR_MS = 3_600_000
_MAX_BUFFERED_EVENTS = 12  # log events held in RAM
_LOG_FLUSH_MS = 600_000
_ACTIVITY_SAVE_DELAY_MS = 3000  # batches simultaneous changes into one write


class Engine(Scheduler):
    """Runs the devices, rules and jobs in `rules.jsonl`.

    `state_directory` holds the engine's files, and ends in a slash unless it is empty.
    """

    next_hour_at = _HOUR_MS
    log_flush_at = next_delivery_at = activity_save_at = 0
    write_budget_at = 0  # when the rate limit on activity snapshots is fully replenished
    reload_count = dropped_event_count = 0
    is_synchronized = False  # whether it runs exactly the records in its file
    clock: "Clock | None" = None  # created when a rule or job needs it
    # During `/calibrate`, the first of two points: sensor name, raw reading, value and unit.
    calibration_point: "tuple[str, float, float, str] | None" = None
    # The turn that last created outputs, and their names. That turn may add rules for them.
    created_outputs: "tuple[object, list[str]] | None" = None
    _task: "Any" = None

    def __init__(
        self,
        context: "EngineContext",
        create_hardware: "Callable[[], Hardware]",
        state_directory: str = "",
    ) -> None:
        self.context, self.create_hardware = context, create_hardware
        self.state_directory = state_directory
        self.path = state_directory + "rules.jsonl"
        self.is_stopped = self.is_safe_held = False
        self.sensors: tuple[Sensor, ...] = ()
        self.outputs: tuple[Output, ...] = ()
        self.automations: tuple[Rule | Job, ...] = ()
        self.devices: dict[str, Sensor | Output] = {}
        self.events: list[LogEvent] = []
        self.notifications: list[list[Any]] = []
        self.active_prompts: list[str] = []  # names of automations with a model turn in progress
        self._deferred_calls = []
        self.last_ticks = system.ticks_ms()

    def reload_records(self, is_validated: bool = False, keeps_devices: bool = False) -> None:
        """Load the rules file. Unchanged devices, rules and jobs keep their state."""
        if self.is_stopped:
            return
        self.reload_count += 1
        self.is_synchronized = False
        if not is_validated:
            validate_records(self, create_record_source(self.path))
        try:
            if not keeps_devices:
                load_devices(self)
            load_automations(self)
            self.is_synchronized = True
        except MemoryError:
            if not self._task:
                raise
            self.call_soon(load_devices)  # deferred calls are retried on MemoryError
            self.call_soon(load_automations)
        if not self._task:
            _restore_state(self)
        if self.context.agent:
            self.context.agent.context_expires_at = 0
        system.collect_garbage()
        self.request_step()

    def request_step(self) -> None:
        """Run a step in the next event loop iteration."""
        # may raise MemoryError
        previous_task, self._task = self._task, system.spawn(self._run_loop())
        if previous_task:
            previous_task.cancel()

    def stop(self) -> None:
        """Put every output in its safe state. This must work when the heap is exhausted."""
        for output in self.outputs:
            output.shut_down()
        self.is_stopped = True
        self.sensors = self.outputs = self.automations = ()

    def apply_safe_command(self, text: str) -> bool:
        """If `text` is a command to the safe state, move the pins now and return True."""
        if not force_safe_outputs(self, text):
            return False
        try:
            self.request_step()
            if text == "/safe":
                self.call_soon(save_safe_hold)
        except MemoryError:  # the outputs are safe, and stay so
            pass
        return True

    def update_time(self) -> None:
        """Advance `now_ms` and add the elapsed time to each active output."""
        ticks = system.ticks_ms()
        elapsed_ms, self.last_ticks = system.ticks_diff(ticks, self.last_ticks), ticks
        self.now_ms += elapsed_ms
        for output in self.outputs:
            if output.value != output.safe:
                output.active_ms += elapsed_ms

    def run_step(self) -> None:
        """Update the clock, sensors, automations and outputs once, and schedule periodic work."""
        self.update_time()
        self.next_step_at = self.now_ms + _IDLE_MS
        if self.clock:
            self.clock.update_state(self)
        for output in self.outputs:  # one that is due comes first, as a Pico needs 40 ms for all
            if 0 < output.ends_at <= self.now_ms:
                for automation in self.automations:
                    if output in automation.outputs:
                        automation.update_state(self)
                output.update_state(self)
        for components in (self.sensors, self.automations, self.outputs):
            for component in components:
                component.update_state(self)
        if self.check_deadline(self.next_hour_at):
            self.next_hour_at += _HOUR_MS
            self.call_soon(roll_over_hour)
        if self.events and self.check_deadline(self.log_flush_at):
            self.log_flush_at = self.now_ms + _LOG_FLUSH_MS
            self.call_soon(flush_events)
        if self.activity_save_at and self.check_deadline(self.activity_save_at):
            self.activity_save_at = 0
            self.call_soon(save_activity_throttled)
        if self.notifications and self.check_deadline(self.next_delivery_at):
            self.next_delivery_at = self.now_ms + _IDLE_MS
            self.call_soon(deliver_notifications)

    def schedule_activity_save(self) -> None:
        """Schedule a write of the activity snapshot."""
        self.activity_save_at = self.activity_save_at or self.now_ms + _ACTIVITY_SAVE_DELAY_MS
        self.check_deadline(self.activity_save_at)

    def log_event(self, name: str, event: object, reason: str = "") -> None:
        """Add an event to the log, and schedule an activity snapshot in case the state changed."""
        self.schedule_activity_save()
        if not self.events:
            self.log_flush_at = self.now_ms + _LOG_FLUSH_MS
        entry = self.time_origin_ms + self.now_ms, name, event, reason
        self.events.append(entry)
        if len(self.events) > _MAX_BUFFERED_EVENTS:
            try:
                drop_events(self, _MAX_BUFFERED_EVENTS - 3)
            except MemoryError:
                self.events.pop(0)
                self.dropped_event_count += 1
        self.context.publish_event(entry)
        if len(self.events) == _MAX_BUFFERED_EVENTS - 4:
            self.log_flush_at = min(self.log_flush_at, self.now_ms + _LOG_FLUSH_MS // 10)

    def queue_notification(
        self, text: str, level: int = LEVEL_TRANSIENT, recipient: str = ""
    ) -> None:
        """Queue a notification for `recipient`, or by default for the owners."""
        self.call_soon(enqueue_notification, text, level, recipient)

    async def _run_loop(self) -> None:
        """Run steps forever. No exception may end this loop, which enforces the output limits."""
        error_name = ""
        while True:
            try:
                if error_name:
                    self.call_soon(report_engine_error, error_name)
                    error_name = ""
                self.run_step()
                polled_sensors = [sensor for sensor in self.sensors if not sensor.every_ms]
                while True:
                    elapsed_ms = system.ticks_diff(system.ticks_ms(), self.last_ticks)
                    if (remaining_ms := self.next_step_at - self.now_ms - elapsed_ms) <= 0:
                        break
                    await system.sleep_ms(
                        min(remaining_ms, _POLL_MS) if polled_sensors else remaining_ms
                    )
                    for sensor in polled_sensors:
                        if sensor.has_changed(self):
                            self._handle_input_change(sensor)
                await system.sleep_ms(0)
            except Exception as error:  # usually a transient MemoryError
                for output in self.outputs:
                    output.force_safe(self, "an error")
                error_name = type(error).__name__
                await system.sleep_ms(1000)

    def _handle_input_change(self, sensor: "Sensor") -> None:
        """Step only the rules that read `sensor`, because a full step can take 20 ms on a Pico."""
        self.update_time()
        sensor.update_state(self)
        for automation in self.automations:
            if sensor in automation.inputs:
                automation.update_state(self)
        for output in self.outputs:
            output.update_state(self)


def _restore_state(engine: Engine) -> None:
    restore_safe_hold(engine)
    restore_activity(engine)
    restore_snapshot(engine)
    engine.call_soon(report_upgrade)
