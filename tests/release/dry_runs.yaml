# Each group is a machine, and the command lines that are planned on it. A model is a folder of the workspace.
# Every layer sets values of its own, so that an answer shows which layer won.
files:
  org/plain/config.json: &qwen
    {model_type: qwen3, architectures: [Qwen3ForCausalLM], torch_dtype: bfloat16, num_hidden_layers: 36,
     hidden_size: 2560, num_attention_heads: 32, num_key_value_heads: 8, intermediate_size: 9728, vocab_size: 151936,
     max_position_embeddings: 40960, head_dim: 128, tie_word_embeddings: true}
  org/listed/config.json: *qwen
  org/other-engine/config.json: *qwen
  org/split/config.json: *qwen
  org/cooked/config.json: *qwen
  org/cooked-FP8/config.json: *qwen
  org/scripted/config.json: *qwen
  org/embedder/config.json: *qwen
  org/large/config.json:
    {model_type: llama, architectures: [LlamaForCausalLM], torch_dtype: float16, num_hidden_layers: 32,
     hidden_size: 4096, num_attention_heads: 32, intermediate_size: 11008, vocab_size: 32000,
     max_position_embeddings: 131072}
  org/vision/config.json:
    {model_type: qwen2_5_vl, architectures: [Qwen2_5_VLForConditionalGeneration], torch_dtype: bfloat16,
     num_hidden_layers: 28, hidden_size: 3584, num_attention_heads: 28, num_key_value_heads: 4,
     intermediate_size: 18944, vocab_size: 152064, max_position_embeddings: 128000,
     vision_config: {depth: 32, hidden_size: 1280, intermediate_size: 3420, out_hidden_size: 3584}}
  yaml/models.yaml: |
    models:
      - name: org/listed
        type: text
        image: listed:1
        revision: listed
        timeout: 1h
        env: {LAYER: model, OF_MODEL: 1, MAX_MODEL_LEN: 6000, GPU_MEM_UTIL: 0.7, SP_MAX_TOKENS: 77}
        args: --max-num-seqs 11 --enforce-eager
      - {name: org/other-engine, engine: sglang, image: "listed-sglang:1", args: --max-running-requests 11}
      - {name: org/split, tp: 2}
      - {name: org/cooked, env: {VLLM_LAYER: model}, args: --max-num-seqs 11}
      - {name: org/scripted, script: job.py, env: {LAYER: model}, args: --size 3}
      - {name: org/embedder, type: embedding}
      - {name: org/vision, type: multimodal, disabled_on: [7900 XTX]}
      - {name: org/large, disabled: true}
  scripts/container/runners/job.py: print("done")
  scripts/container/entry.py: print("done")
  prompts.yaml: {prompts: [One., Two.]}
  prompts.jsonl: |
    {"prompt": "One two three."}
    {"prompt": "Four five."}
  data/note.txt: mounted
  images.txt: "day:1\nday:2 # a comment\nday:3\n"
  recipes/cooked.yaml: |
    model:
      model_id: org/cooked
      base_args: [--max-num-seqs, 22, --block-size, 32, --max-model-len, 7000, --trust-remote-code]
      base_env: {VLLM_LAYER: recipe, VLLM_OF_RECIPE: 1}
    variants:
      default: {precision: bf16}
      fp8: {model_id: org/cooked-FP8, precision: fp8, tp: 2}
    hardware_overrides:
      amd: {extra_args: [--attention-backend, ROCM_AITER_FA], extra_env: {VLLM_ROCM_USE_AITER: 1}}
    features:
      tools: {args: [--tool-call-parser, hermes]}
      cache: {args: [--enable-prefix-caching]}
    opt_in_features: [cache]
  tuned.yaml: |
    model: org/listed
    engine: vllm
    arch: gfx942
    image: tuned:1
    revision: tuned
    env: {LAYER: tuned, OF_PROFILE: 1, MAX_MODEL_LEN: 5000}
    args: --max-num-seqs 33 --attention-backend TRITON_ATTN --kv-cache-dtype fp8
  tuned-split.yaml: {model: org/cooked, engine: vllm, tp: 2, env: {VLLM_LAYER: tuned}, args: --block-size 16}
  space.yaml: {vllm: {mine: {env: MINE, values: [a, b]}, scheduling: {disabled: true}}}
  sweeps.yaml: |
    sweeps:
      mine:
        model: org/listed
        image: file:1
        seq-len: 512/64
        conc: [1, 8]
        max-model-len: 4096
        goodput: {ttft: 0.5s, tpot: 50 ms}
        env: {LAYER: file, OF_FILE: [a, b]}
        args: --max-num-seqs 44
      variants:
        model: org/plain
        conc: 2
        variants:
          old: {image: "old:1"}
          new: {engine: sglang, conc: 4, attention-backend: aiter}
  master.yaml: |
    plain-fp8-mi300x-vllm:
      image: registry.test#team/vllm:1
      model: org/listed
      model-prefix: plain
      runner: mi300x
      precision: fp8
      framework: vllm
      seq-len-configs:
      - {isl: 1024, osl: 1024, search-space: [{tp: 1, conc-start: 4, conc-end: 12}]}
      - {isl: 8192, osl: 1024, search-space: [{tp: 2, ep: 2, dp-attn: true, conc-list: [3, 5]}]}
    plain-fp4-mi355x-sglang:
      model: org/plain
      runner: mi355x
      precision: fp4
      framework: sglang
      scenarios:
        agentic-coding: [{duration: 60}]
        fixed-seq-len: [{isl: 1024, osl: 8192, search-space: [{tp: 2, spec-decoding: mtp, conc-start: 8, conc-end: 8}]}]
    plain-fp4-b200-trt:
      {model: org/plain, runner: b200, framework: trt, seq-len-configs: [{isl: 1, osl: 1, search-space: []}]}

groups:
  - cards: [mi300x]
    lines:
      - run
      - run org/plain
      - run org/plain --smoke --random-weights --seed 3 --label first
      - run org/plain --iterations 2 --repeat 3 --profile trace --prompts prompts.yaml
      - run org/plain --duration 90s --engine sglang
      - run org/plain --engine atom
      - run org/plain --engine transformers --profile none
      - run org/plain --python /opt/engine/bin/python
      - run org/plain --gpu cpu
      - run org/plain --arg='--max-model-len 3000 --gpu-memory-utilization 0.5' --env MAX_MODEL_LEN=2000
      - run org/plain --mount data:/data:ro --memory-limit 32g --run-as-root --trust-remote-code
      - run org/plain --type embedding
      - run org/plain --runner job.py --arg='--size 4'
      - run org/plain --script entry.py
      - run org/vision --type image-to-text
      - run org/large
      - run org/listed --docker-image flag:1 --revision flag --env LAYER=flag --env MAX_MODEL_LEN=3000 --arg='--max-num-seqs 55'
      - run org/listed --engine transformers --env OF_MODEL=
      - run org/other-engine --engine vllm
      - run org/scripted --env LAYER=flag --engine sglang --docker-image flag:1
      - run --tuned tuned.yaml
      - run --tuned tuned.yaml --docker-image flag:1 --revision flag --env LAYER=flag --env MAX_MODEL_LEN=3000 --arg='--max-num-seqs 55'
      - run org/plain --tuned tuned.yaml
      - run --tuned tuned.yaml --engine sglang
      - run org/cooked --recipes recipes
      - run org/cooked --recipes recipes --env VLLM_LAYER=flag --env MAX_MODEL_LEN=3000 --arg='--block-size 64' --trust-remote-code
      - run org/plain --duration 5 --iterations 2
      - run org/plain --gpu 9070xt
      - run org/plain --threshold 5%
      - sweep --model org/plain
      - sweep --model org/plain --smoke
      - sweep --model org/listed --conc 2
      - sweep --model org/listed --conc 2 --seq-len 8k1k
      - sweep --model org/other-engine --conc 2
      - sweep --model org/other-engine --conc 2 --engine vllm
      - sweep --model org/listed --conc 2 --docker-image flag:1 --env LAYER=flag --env MAX_MODEL_LEN=3000 --arg='--max-num-seqs 55'
      - sweep --model org/listed --conc 2 --max-model-len 4k --gpu-memory-utilization 0.6 --env MAX_MODEL_LEN=3000 --env GPU_MEM_UTIL=0.5
      - sweep --model org/plain --conc 2 --max-model-len 4k --attention-backend AXIS --arg='--max-model-len 3000 --attention-backend RAW'
      - sweep --model org/plain --conc 2 --engine vllm,sglang,atom --speculation none,ngram --kv-cache-dtype fp8
      - sweep --model org/plain --rate 2,4 --burstiness 0.5 --seq-len 512/128 --prefix-len 256 --prefixes 2 --length-ratio 0.8 --warmup 3 --seed 7
      - sweep --model org/plain --concurrency 1..8 --slo ttft:500 tpot:50 --slo-share 0.8 --requests-per-stream 3
      - sweep --model org/plain --conc 2 --prompts prompts.jsonl --chat --goodput ttft:500 --requests 6 --repeat 3 --profile trace
      - sweep --model org/embedder --conc 2 --embeddings
      - sweep --model org/vision --conc 2 --chat --pictures 2 --picture-size 256x256
      - sweep --model org/plain --engine transformers
      - sweep --tuned tuned.yaml --conc 2
      - sweep --tuned tuned.yaml --conc 2 --attention-backend AXIS --max-model-len 4k --docker-image flag:1 --env LAYER=flag
      - sweep --model org/cooked --conc 2 --recipes recipes
      - sweep --model org/cooked --conc 2 --recipes recipes --attention-backend AXIS --max-model-len 4k --arg='--block-size 64'
      - sweep mine --config sweeps.yaml
      - sweep mine --config sweeps.yaml --conc 3 --max-model-len 2k --docker-image flag:1 --env LAYER=flag --env OF_FILE=flag --arg='--max-num-seqs 55'
      - sweep mine --config sweeps.yaml --tuned tuned.yaml
      - sweep variants --config sweeps.yaml
      - sweep variants --config sweeps.yaml --engine vllm --docker-image flag:1
      - sweep quick --model org/plain
      - compare org/plain --a image=old:1 --b image=new:1
      - compare org/listed --docker-image flag:1 --env LAYER=flag --arg='--max-num-seqs 55' --b 'side:1 LAYER=side revision=side' --b 'arg=--max-num-seqs 66'
      - compare org/plain --b transformers --iterations 2 --profile trace
      - compare org/plain --b MAX_MODEL_LEN=3000 --metric ttft --threshold 5% --max-launches 6
      - compare --a model=org/plain --b model=org/cooked --repeat 3
      - compare org/plain --python /opt/a/bin/python --b python=/opt/b/bin/python
      - compare org/plain --conc 8 --b engine=sglang
      - compare org/plain --conc 8 --isl 512 --b 'arg=--kv-cache-dtype fp8'
      - compare org/listed --conc 8 --osl 64 --requests 20 --env MAX_MODEL_LEN=3000 --b MAX_MODEL_LEN=4000
      - compare org/other-engine --conc 8 --engine atom --b engine=vllm
      - compare --tuned tuned.yaml --b 'image=side:1 LAYER=side' --b 'arg=--max-num-seqs 66'
      - compare --tuned tuned.yaml --conc 8 --b 'arg=--attention-backend SIDE'
      - compare org/cooked --recipes recipes --b VLLM_LAYER=side --b 'arg=--block-size 64'
      - compare org/scripted --b LAYER=side --metric score --better higher
      - compare org/plain --b SP_MAX_TOKENS=5
      - compare org/plain --b colour=red
      - bisect org/listed day:1 day:2 day:3
      - bisect org/plain --images images.txt --conc 4 --osl 32 --find slow --env LAYER=flag
      - bisect org/listed day:1 day:2 --conc 4 --engine sglang
      - bisect org/plain day:1
      - tune org/plain
      - tune org/listed --conc 16 --isl 2k --osl 128 --precision fp8 --slo ttft:500 tpot:50 --goal tpot --budget 90m
      - tune org/listed --docker-image flag:1 --env LAYER=flag --env MAX_MODEL_LEN=3000 --arg='--max-num-seqs 55' --space space.yaml
      - tune org/other-engine --threshold 5 --target-gain 1.2x
      - tune org/plain --engine atom
      - tune org/plain --dtype fp16 --arg='--dtype float32'
      - tune org/plain --engine transformers --preset everything
      - tune org/plain --prompts text --requests-per-stream 2 --phases settings,gemms
      - tune --tuned tuned.yaml
      - tune org/cooked --recipes recipes
      - serve org/plain
      - serve org/listed
      - serve org/other-engine
      - serve org/listed --max-model-len 4k --env MAX_MODEL_LEN=3000 --attention-backend FLAG --docker-image flag:1 --bench
      - serve --tuned tuned.yaml
      - serve --tuned tuned.yaml --max-model-len 4k --attention-backend FLAG --env LAYER=flag
      - serve org/cooked --recipes recipes --feature cache --feature no-tools
      - serve org/embedder
      - serve org/plain --engine transformers
      - serve org/listed --print docker --arg='--max-num-seqs 55'
      - serve org/plain --print compose --engine sglang --max-model-len 4k
      - serve org/plain --print --engine atom
      - serve --tuned tuned.yaml --print --attention-backend FLAG
      - serve org/cooked --recipes recipes --print --arg='--max-model-len 3000'
      - probe
      - probe --docker-image flag:1 --env LAYER=flag --repeat 2
      - fit org/plain
  - cards: [mi300x, mi300x]
    lines:
      - run org/split
      - run org/plain --arg='--tensor-parallel-size 2'
      - run --tuned tuned-split.yaml --recipes recipes
      - run org/cooked-FP8 --recipes recipes
      - sweep --model org/split --conc 2
      - sweep --model org/split --conc 2 --tp 1
      - sweep --model org/plain --conc 1,2 --tp 1,2,4
      - sweep --model org/plain --conc 2 --pp 2
      - sweep --tuned tuned-split.yaml --conc 2
      - sweep --tuned tuned-split.yaml --conc 2 --tp 1
      - sweep --config master.yaml
      - sweep 'plain-fp8-*' --config master.yaml --max-conc 8 --seq-len 1k1k --docker-image flag:1
      - sweep --config master.yaml --framework sglang --precision fp4 --runner-type mi355x
      - compare org/split --conc 4 --b LAYER=side
      - tune org/split
      - tune org/split --tp 1
      - tune org/plain --tp 2 --ep 2
      - serve org/split
      - serve org/split --tp 1
      - serve --tuned tuned-split.yaml --recipes recipes
      - serve org/cooked --recipes recipes --variant fp8
  - cards: [7900xtx, r9700, strix-halo]
    lines:
      - gpus
      - run org/plain org/vision org/split
      - run org/large --gpu gfx1100 --env MAX_MODEL_LEN=100000
      - run org/large --gpu gfx1100 --env MAX_MODEL_LEN=100000 --force
      - run org/plain --gpu 1 --engine sglang
      - run org/cooked --recipes recipes --gpu r9700
      - sweep --model org/large --gpu 0 --conc 1 --seq-len 1k1k,8k1k,64k1k
      - compare org/plain --a gpu=0 --b gpu=1
      - tune org/plain --gpu gfx1201
      - serve org/large
      - probe --gpu 0,2
  - cards: [mi300x]
    env: {MAX_MODEL_LEN: "4500", SP_TEMPERATURE: "0.1", LAYER: host, OF_HOST: "1"}
    files:
      .config/settings.yaml: {engine: transformers, image: "settings:1", recipes_dir: recipes}
      .config/tokens.yaml: {tokens: {MY_TOKEN: made-up-0123456789}}
    lines:
      - run org/plain org/listed org/other-engine --env OF_HOST
      - run org/cooked --engine vllm
      - run org/cooked --engine vllm --recipes none
      - probe --label settings
  - cards: [mi300x]
    env: {MAX_MODEL_LEN: "4500"}
    files:
      .config/settings.yaml: {engine: atom, image: "settings:1"}
    lines:
      - sweep --model org/plain,org/listed,org/other-engine --conc 3
      - compare org/plain --conc 3 --b vllm
      - tune org/plain --conc 3
      - serve org/plain --label settings
  - cards: [mi300x]
    files:
      .config/settings.yaml: {image: "settings:1"}
      .config/gpus.yaml: |
        gpus:
          - name: Mine
            device: /dev/dri/renderD128
            image: gpu:1
            env: {LAYER: gpu, OF_GPU: 1, MAX_MODEL_LEN: 5500, VLLM_LAYER: gpu}
            org/listed: {LAYER: gpu-model, GPU_MEM_UTIL: 0.65}
    lines:
      - run org/plain org/listed --gpu Mine
      - run --tuned tuned.yaml --gpu Mine
      - run org/cooked --recipes recipes --gpu Mine
      - sweep --model org/plain,org/listed --conc 2 --gpu Mine
      - sweep mine --config sweeps.yaml --gpu Mine
      - tune org/listed --gpu Mine
      - serve org/listed --gpu Mine
      - probe --gpu Mine
  - cards: []
    lines:
      - run org/plain --label no-card
      - serve org/plain --gpu cpu
      - sweep --model org/plain --conc 1 --gpu cpu --python /opt/engine/bin/python --random-weights
