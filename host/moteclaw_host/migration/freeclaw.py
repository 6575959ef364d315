"""Imports a freeclaw project: config/, its agents/, and their workspaces."""

import json
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

from moteclaw_host.common import storage
from moteclaw_host.migration.freeclaw_settings import DEFAULTS, import_settings
from moteclaw_host.migration.source import (
    JsonObject,
    SourceSettings,
    extract_messages,
    read_json,
    read_table,
    resolve_path,
)
from moteclaw_host.migration.target import ImportTarget
from moteclaw_host.node.base import config
from moteclaw_host.node.base.env_file import parse_env_file
from moteclaw_host.node.tools import custom
from moteclaw_host.node.tools.documents.store import open_store
from moteclaw_host.node.workspace import skills, tasks

_FREECLAW_DOCUMENTS = ("tools.md", "startup.md", "google.md", "once.md", "user.md")


def import_project(project: Path, config_directory: Path, name: str) -> list[ImportTarget]:
    """Import each agent in `config_directory`, the project's config/, as a profile."""
    files = (os.environ.get("FREECLAW_ENV_FILE"), config_directory / ".env", project / ".env")
    shared_variables = _read_env_file(
        next((Path(file) for file in files if file and Path(file).is_file()), None)
    )
    agents = {name: _load_settings(config_directory, shared_variables)}
    for file in sorted(config_directory.glob("agents/*/config.json")):
        profile_name = file.parent.name.lower()
        profile_name = (
            profile_name
            if name == config.DEFAULT_PROFILE and profile_name not in agents
            else f"{name}-{profile_name}"
        )
        agents[profile_name[:32]] = _load_settings(
            file.parent, shared_variables | _read_env_file(file.parent / ".env")
        )
    workspaces = {
        name: resolve_path(project, agents[name].get_text("workspace_dir")) for name in agents
    }
    source_directories = (config_directory, *workspaces.values())
    return [
        _AgentImporter(
            project,
            config_directory,
            agents[name],
            ImportTarget("freeclaw", name, source_directories),
        ).run(source_directories)
        for name in agents
    ]


def _read_env_file(file: Path | None) -> dict[str, str]:
    """Skip malformed lines, as freeclaw does."""
    bindings = parse_env_file(file) if file else []
    variables = {binding.key: binding.value for binding in bindings if binding.key}
    return {key: value for key, value in variables.items() if value}


def _load_settings(directory: Path, variables: dict[str, str]) -> SourceSettings:
    process_variables = {
        key: value for key, value in os.environ.items() if key.startswith("FREECLAW_")
    }
    merged = {
        key.removeprefix("FREECLAW_"): value
        for key, value in (variables | process_variables).items()
    }
    return SourceSettings(directory / "config.json", DEFAULTS, merged)


class _AgentImporter:
    def __init__(
        self, project: Path, directory: Path, source: SourceSettings, target: ImportTarget
    ) -> None:
        self._project, self._source, self._target = project, source, target
        self._workspace = self._resolve_path("workspace_dir", "workspace")
        self._memory_database = self._resolve_path("memory_db", directory / "memory.sqlite3")
        self._tools_directory = self._resolve_path(
            "custom_tools_dir", self._workspace / custom.SPEC_DIRECTORY
        )
        self._skill_directories = [
            resolve_path(project, setting) for setting in source.get_list("skills_dirs")
        ]
        self._skill_directories += [directory / "skills", project / "skills"]

    def run(self, source_directories: tuple[Path, ...]) -> ImportTarget:
        target = self._target
        import_settings(self._source, target, self._workspace)
        for label, step in {
            "The files": lambda: self._import_files(source_directories),
            "The skills": self._import_skills,
            "The tasks' last runs": self._import_task_state,
            "The notes": lambda: target.import_notes(list(self._read_notes())),
            "The documents": self._import_documents,
            "The conversations": self._import_conversations,
        }.items():
            with target.skip_on_error(label):
                step()
        for key in ("onboarded", "env_file", "config_dir", "no_onboard"):
            self._source.get(key)
        if (root := self._resolve_path("tool_root", ".")) != self._workspace:
            target.skipped.append(
                f"tool_root: tools stay in the workspace. files.roots can add {root}."
            )
        target.report_unconsumed_keys(self._source)
        return target

    def _resolve_path(self, key: str, default: Path | str) -> Path:
        return resolve_path(self._project, self._source.get_text(key) or str(default))

    def _import_files(self, source_directories: tuple[Path, ...]) -> None:
        workspace, target = self._workspace, self._target
        freeclaw_documents = [
            workspace / name for name in _FREECLAW_DOCUMENTS if (workspace / name).exists()
        ]
        state_paths = [workspace / ".freeclaw", workspace / "mem" / "task_timer_state.json"]
        state_paths += [Path(f"{self._memory_database}{suffix}") for suffix in ("", "-wal", "-shm")]
        target.import_workspace(
            workspace,
            skip=(*source_directories, *freeclaw_documents, *state_paths, self._tools_directory),
        )
        for path in sorted(self._tools_directory.glob("*")):
            target.import_path(path, Path(custom.SPEC_DIRECTORY, path.name))
        for path in freeclaw_documents:
            target.import_path(path, Path("imported", target.program, path.name))
        if freeclaw_documents:
            names = ", ".join(path.name for path in freeclaw_documents)
            target.notices.append(f"{names} describe freeclaw, so they are in imported/freeclaw.")
        target.skipped += custom.list_spec_errors(target.profile)

    def _import_skills(self) -> None:
        enabled, profile = self._source.get_list("enabled_skills"), self._target.profile
        directories_by_name: dict[str, Path] = {}
        for directory in self._skill_directories:
            for file in sorted(directory.glob(f"*/{skills.FILE_NAME}")):
                directories_by_name.setdefault(file.parent.name, file.parent)
        for name, directory in directories_by_name.items():
            if name not in enabled and not (skills.get_skills_directory(profile) / name).exists():
                skills.set_enabled(profile, name, False)
            self._target.import_path(directory, Path("skills", name))

    def _import_task_state(self) -> None:
        profile, state_directories = self._target.profile, ("mem", ".freeclaw")
        enabled_tasks = {task.key: task for task in tasks.read_tasks(profile) if task.enabled}
        for file in filter(
            Path.exists,
            (
                self._workspace / subdirectory / "task_timer_state.json"
                for subdirectory in state_directories
            ),
        ):
            last_runs = {
                key: int(timestamp) for key, timestamp in read_json(file)["last_run"].items()
            }
            with storage.edit_document(tasks.get_state_path(profile)) as state:
                state["last_run"] = last_runs | state.get("last_run", {})
        if one_shot_count := sum(not task.minutes for task in enabled_tasks.values()):
            self._target.notices.append(
                f"freeclaw never ran the {one_shot_count} plain `- [ ]` tasks in tasks.md, "
                "but the gateway will. Tick those that you no longer want."
            )

    def _read_notes(self) -> Iterator[JsonObject]:
        for row in read_table(self._memory_database, "mem_items"):
            if (row.get("expires_at") or float("inf")) > time.time():
                extras = {"tags": row["tags"], "meta": row["meta_json"]}
                lines = [
                    f"{key}: {text}" for key, text in extras.items() if text not in (None, "", "{}")
                ]
                yield {
                    "key": row["key"] or f"freeclaw-{row['created_at']}-{row['id']}",
                    "text": "\n".join([row["content"], *lines]),
                    "pinned": bool(row.get("pinned")),
                    "expires": row.get("expires_at"),
                    "updated": row["updated_at"],
                }

    def _import_documents(self) -> None:
        if not (
            document_rows := read_table(self._workspace / ".freeclaw" / "docs.sqlite3", "docs")
        ):
            return
        with open_store(self._target.profile, write=True) as store:
            for row in document_rows:
                name = f"freeclaw/{row['id']}/{row['doc_key'] or Path(row['source_path']).name}"
                with self._target.skip_on_error(f"The document {name}"):
                    if not store.count_parts(name):
                        store.save_document(
                            name, "\n\n".join(filter(None, (row["title"], row["content"])))
                        )
                        self._target.counts["document"] += 1

    def _import_conversations(self) -> None:
        for row in read_table(self._memory_database, "discord_sessions_v3"):
            chat = row["conversation_key"].replace(":channel:", ":channel/").replace(":user:", ":")
            chat = re.sub(":bot:.*", ":everyone", chat)
            with self._target.skip_on_error(f"The conversation {chat}"):
                self._target.import_conversation(
                    chat, extract_messages(json.loads(row["messages_json"]))
                )
        if read_table(self._memory_database, "google_tokens_v1"):
            self._target.skipped.append("Linked Google accounts: each person runs /google connect.")
