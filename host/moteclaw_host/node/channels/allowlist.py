"""A channel's allowlist and pairing code, stored on disk so that a console can change them."""

from moteclaw import Fault
from moteclaw_host.common import document_schema, storage
from moteclaw_host.node.base.channel import ServiceChannel
from moteclaw_host.node.channels import registry
lazy from moteclaw_host.node.agent.assistant import Assistant

_ALLOWLIST_SCHEMA = {"owners": [str], "readers": [str], "code": str}


class AllowlistChannel(ServiceChannel):
    """A channel that loads and saves its owners, read-only users and pairing code."""

    def __init__(self, assistant: Assistant, name: str) -> None:
        self.supports_pairing = not (
            name in registry.DEVICE_SERVICES or registry.is_webhook_only(name, assistant.settings)
        )
        configured_owners = (
            assistant.settings[f"{name}.allow_from"] if self.supports_pairing else ()
        )
        super().__init__(assistant.dispatcher, configured_owners)
        self.assistant, self.name = assistant, name
        self._path = assistant.profile.state_directory / f"{name}.json"
        self._file_stamp: object = None
        self.reload_allowlist()

    def is_allowed(self, user_id: str) -> bool:
        return user_id in self.owners or user_id in self.readers

    def reload_allowlist(self) -> None:
        """Reload the allowlist if its file has changed."""
        if (
            self.supports_pairing
            and (stamp := storage.get_file_signature(self._path)) != self._file_stamp
        ):
            saved, self._file_stamp = (
                document_schema.read_validated(self._path, _ALLOWLIST_SCHEMA),
                stamp,
            )
            self.owners[:] = dict.fromkeys([*self.configured_owners, *saved.get("owners", ())])
            self.readers[:], self.pairing_code = saved.get("readers", ()), saved.get("code", "")

    def save_state(self) -> bool:
        paired = [owner for owner in self.owners if owner not in self.configured_owners]
        try:
            with storage.edit_document(self._path) as saved:
                saved.update(owners=paired, readers=self.readers, code=self.pairing_code)
        except Fault:
            return False
        return True
