"""A script that runs llama.cpp's HTTP server through the xllamacpp bindings.

It accepts the `llama-server` options that `LocalModel` passes, and the environment variables for
which `llama_build.is_supported_variable` is true.
"""

import argparse
import os
import threading
from pathlib import Path


def main() -> None:
    import xllamacpp  # type: ignore[import-not-found]

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--host", required=True)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--ctx-size", type=int, required=True)
    parser.add_argument("--parallel", type=int, required=True)
    parser.add_argument("--jinja", action="store_true")
    parser.add_argument("--no-context-shift", action="store_true")
    options = parser.parse_args()

    params = xllamacpp.CommonParams()
    params.model.path = options.model
    params.hostnames = [options.host]
    params.port = options.port
    params.api_keys = [os.environ["LLAMA_API_KEY"]]
    params.n_ctx = options.ctx_size
    params.n_parallel = options.parallel
    params.use_jinja = options.jinja
    params.ctx_shift = not options.no_context_shift
    params.offline = True
    params.ui = False
    if thread_count := os.environ.get("LLAMA_ARG_THREADS"):
        # As in llama-server, a value below 1 selects every logical CPU.
        params.cpuparams.n_threads = max(int(thread_count), 0) or os.cpu_count()
    if template_path := os.environ.get("LLAMA_ARG_CHAT_TEMPLATE_FILE"):
        params.chat_template = Path(template_path).read_text(encoding="utf-8")

    # The server runs in native threads for as long as this reference exists.
    _server = xllamacpp.Server(params)
    threading.Event().wait()


if __name__ == "__main__":
    main()
