"""`vllm bench serve`, once for each line of input, since its import takes longer than a round.

load_agreement.py runs this on a Python that has vLLM. A line holds the arguments, and whether the prompts go as token
ids. How the client sends and times a request is not touched.
"""

import json
import sys
import urllib.request
from dataclasses import replace
from pathlib import Path

from vllm.benchmarks import serve
from vllm.utils.argparse_utils import FlexibleArgumentParser

make_samples = serve.get_samples
read_speculation = serve.fetch_spec_decode_metrics
samples_by_shape = {}


def run(arguments: list[str], as_ids: bool, out: str) -> None:
    texts, pages = [], []

    def get_samples(options, tokenizer):
        shape = options.num_prompts, options.random_input_len, options.random_output_len
        if shape not in samples_by_shape:
            samples_by_shape[shape] = make_samples(options, tokenizer)
        samples = samples_by_shape[shape]
        texts.extend(sample.prompt for sample in samples)
        if as_ids:
            return [replace(sample, prompt=tokenizer.encode(sample.prompt)) for sample in samples]
        return samples

    async def read_metrics_too(base_url, session):
        """The client calls this just before and just after its timed requests."""
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{base_url}/metrics") as page:
            pages.append(page.read().decode())
        return await read_speculation(base_url, session)

    serve.get_samples = get_samples
    serve.fetch_spec_decode_metrics = read_metrics_too
    parser = FlexibleArgumentParser()
    serve.add_cli_args(parser)
    result = serve.main(parser.parse_args(arguments))
    Path(out).write_text(json.dumps({"result": result, "prompts": texts, "pages": pages}, default=str))


if __name__ == "__main__":
    print("\nready", flush=True)
    for line in sys.stdin:
        run(**json.loads(line))
        print("\nready", flush=True)
