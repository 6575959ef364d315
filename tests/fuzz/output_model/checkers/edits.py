from fuzz.output_model.checkers.base import Checker
from fuzz.output_model.records import parse_action


class EditChecker(Checker):
    """Invariant 4: an edit changes only what it names, and a guarded one needs approval.

    The reference keeps each rule's state through an edit, so the other checkers cover the rest.
    """

    edit_index = None  # of the edit that has just been stored, or that a power cut interrupted

    def handle_result(self, index, error):
        if self.steps[index]["kind"] == "edit" and not error:
            self.edit_index = index

    def handle_interrupted(self, index):
        self.handle_result(index, "")

    def handle_records(self, records):
        old_records, new_records = self.reference.records, {it["name"]: it for it in records}
        index, self.edit_index = self.edit_index, None
        for name in old_records.keys() | new_records.keys() if old_records else ():
            old, new = old_records.get(name), new_records.get(name)
            if old != new and name not in self.reference.finished_jobs:
                step = self.steps[index] if index is not None else {}
                assert name == f"{step.get('record_type')} {step.get('name')}", f"{name} changed"
                self._check_change(index, step, old, new)

    def _check_change(self, index, step, old, new):
        if step["action"] == "add":
            assert ("paused" in new) == ("paused" in (old or {})), "an edit changed a pause"
        if step["source"] == "owner":
            return
        was_asked = index in self.reference.asked_steps
        assert step["is_approved"] or not was_asked, "an edit was stored after approval was refused"
        assert was_asked or not self._needs_approval(step, old, new), "an edit needed approval"

    def _needs_approval(self, step, old, new):
        if step["record_type"] == "device":
            output = self.reference.outputs[step["name"]]
            limit = new.get("max_on_s") or new.get("max_off_s") or output.max_active_s
            return output.is_guarded and (limit > output.max_active_s or new["pin"] != old["pin"])
        action = parse_action(old or new)
        output = self.reference.outputs[action.output]
        if not old:
            return output.is_guarded and not action.is_safe
        is_holding = action.is_safe and (old["name"], "interlock") in output.must_holds
        return output.is_guarded or is_holding
