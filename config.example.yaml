# Every setting, at its default. Use it with `foldline serve --config FILE`.
# Each is also a variable: FOLDLINE_PORT, FOLDLINE_LIMITS__BODY_MB (two underscores for a section).
# Flags win over variables, and variables over this file.

host: 127.0.0.1       # off loopback, /status and /metrics need the admin token too
port: 8787
allowed_hosts: []     # further Host and Origin names to accept on loopback
admin_token:          # 16 characters or more; by default one is made at first start

upstream:             # the agent's earlier base URL, served at /v1 and /; turns built-in names off
upstreams: {}         # more of them, each served at /NAME/v1 and /NAME
#  local: http://127.0.0.1:8080/v1

db:                   # a file or a postgresql:// URL; by default log.db in the user's data folder
window:               # tokens, for every model; by default it is looked up or learned
engines: [digest, fold, acp]  # any of digest, fold, acp, continuity and plug-ins; or none
profile: balanced     # lean forgets more and costs less; careful does the opposite
cache_marks: true     # set Claude's prompt-cache marks for a client that sets none
inline_tools: true    # where the model allows, define foldline's tools inside the conversation

models: {}            # by name or pattern; the first match that gives a value wins
#  "qwen3-*":
#    window: 131072
#    input_limit: 120000  # where a model limits the prompt apart from its window
#    input: 0.40          # this and the next three: dollars per million tokens
#    cache_read: 0.04     # the same as input for a provider with no cache
#    cache_write: 0.40
#    output: 1.60
#    cache_seconds: 3600  # how long an unused cache lasts

roles:                # the proxy's own model calls; by default the agent's model and key
  model:              # a cheaper model
  upstream:           # a Chat Completions base URL for that model; it is sent the conversation
  key_env:            # the variable that holds that upstream's key
  one_slot:           # true: always give way to the agent; false: never; by default detected

limits:
  body_mb: 256            # a request, once decompressed, or a reply that is not streamed
  messages: 200000        # in one request
  event_mb: 64            # one event of a stream
  memory_mb: 400          # for live sessions; the least recently used reload from the store
  rounds: 10              # upstream calls for one reply
  idle_seconds: 600       # of silence from the upstream
  keep_alive_seconds: 15  # of silence before the client gets a comment
  retry_seconds: 1.5      # first wait before a hidden round is retried
  drain_seconds: 60       # for open streams to finish after SIGTERM

retention:            # nothing is deleted unless one is set
  days:               # since a session's last request
  size_mb:            # the oldest sessions go first

plugins: {}           # the settings of installed engines, by name; see docs/engines.md

digest:
  max_tokens: 40000   # the most that a digest takes, standing instructions included

fold:
  trigger_tokens:         # fold and rewrite whenever this many tokens are new
  lead_turns: 12          # with no digest, start this many requests before a rewrite
  keep_tokens: 2000       # the newest tokens, which a fold leaves out
  checkpoint_tokens: 3000 # the most that a checkpoint takes
  requests: 8             # carriers written in one fold, at most
  seconds: 120            # to wait for one role call
  workspace_root: ""      # files under this folder are named from it

recall:                   # search and retrieval, which come with every engine
  page_characters: 16000  # of one retrieval
  hits: 5                 # of a search that gives no limit
  max_hits: 20
  fill_limit: 0.95        # of the window, that retrieval may fill

acp:
  preserve_recent_messages: 5   # the recent zone, which cannot be compressed
  preserve_recent_tokens: 5000
  never_recent_tools: [decompress, search_context, read, bash]  # outside that zone regardless
  protected_tools: []           # never compressed; a name may end in *
  protected_latest_tools: []    # only the newest call is protected
  min_compress_characters: 5000 # of one compress call
  min_range_tokens: 200         # of a suggested range
  min_summary_characters: 50
  max_summary_characters: 20000
  max_refusals: 3               # of compress, in one turn
  min_context_limit: 0.45       # of the window: a first nudge needs no growth
  max_context_limit: 0.75       # nudges become orders
  emergency_threshold: 0.95     # results are cut...
  emergency_target: 0.855       # ...down to this
  pruning:                      # which results are cut then, and what stays of them
    spare_messages: 5
    min_tokens: 1000
    over_characters: 4000
    head_characters: 2000
    tail_characters: 2000
  growth_share: 0.05            # of the window: compressible tokens that earn a nudge...
  growth_floor: 50000           # ...kept between these two
  growth_cap: 50000
  interval_floor: 20000         # growth between nudges: this...
  interval_factor: 0.45         # ...or this share of the amount above, if more
  benefit_floor: 5000           # least gain for a nudge under pressure: this...
  benefit_share: 0.01           # ...or this share of the window, if more
  tier_factor: 1.5              # summaries are merged at this multiple of the growth amount
  tier2_trigger: 1000           # or at this many tier-1 blocks
  tier3_trigger: 2000           # or tier-2 blocks

continuity:
  hard_limit: 256000      # a reduction is forced here...
  hard_reserve: 16000     # ...or this far below the window
  handoff_at: 200000      # the agent gets a notice here...
  handoff_reserve: 8000   # ...or this far below the hard limit
  tail_tokens: 32768      # the newest tokens, which a compaction keeps
  max_ancestors: 8        # generations back that a return may reach
  pruning:                # which results a forced reduction cuts first, and what stays of them
    spare_messages: 1
    min_tokens: 0
    over_characters: 8192
    head_characters: 4096
    tail_characters: 1024
  search_sessions: false  # let the model search its credential's other sessions
  gate: false             # after a long gap, ask a judge whether the subject has changed
  gate_tokens: 128000     # only above this size
  gate_seconds: 1800      # and after this gap
  gate_unrelated: 0.4     # the judge's probability at or below which it has
  gate_related: 0.6       # and at or above which it has not
  judge_seconds: 5
