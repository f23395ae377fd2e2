"""Codex's rollout logs. Each line wraps a Responses item or an event."""

from collections.abc import Sequence

from foldline.proxy.replay.recording import Recording, Said, time_of
from foldline.proxy.wire.values import Json, mapping, number, objects, string

LOCAL_ITEMS = ("ghost_snapshot", "compaction", "compaction_summary")


def is_codex(line: Json) -> bool:
    return line.get("type") in ("session_meta", "response_item") and "payload" in line


def read_codex(lines: Sequence[Json]) -> Recording:
    recording, model = Recording("responses"), ""
    messages, uncounted, instructions = recording.messages, 0, None
    own_from = 0
    for line in lines:
        payload = mapping(line.get("payload"))
        match line.get("type"), payload.get("type"):
            case "session_meta", _:
                instructions = mapping(payload.get("base_instructions")).get("text")
                own_from = own_from or number(payload.get("subagent_history_start_ordinal"))
            case "turn_context", _:
                model = string(payload.get("model")) or model
            case "response_item", kind if kind not in LOCAL_ITEMS:
                inherited = number(line.get("ordinal")) < own_from
                messages.append(Said(payload, time_of(line), model, inherited=inherited))
            case "compacted", _:
                # Behind the proxy it would not have compacted, and the baseline compacts by itself.
                recording.notes.append("Its own compactions are undone.")
            case "event_msg", "token_count" if info := mapping(payload.get("info")):
                recording.window = number(info.get("model_context_window")) or recording.window
                for said in messages[uncounted:]:
                    said.prompt = number(mapping(info.get("last_token_usage")).get("input_tokens"))
                uncounted = len(messages)
            case "event_msg", "thread_rolled_back":
                asked = [at for at, said in enumerate(messages) if said.value.get("role") == "user"]
                if undone := asked[max(len(asked) - number(payload.get("num_turns")), 0) :]:
                    del messages[undone[0] :]
                    uncounted = len(messages)
                    recording.notes.append("Turns that the user took back are left out.")
    # Some models get their instructions as a message, which is then recorded twice.
    opening = (part for said in messages[:4] for part in objects(said.value.get("content")))
    if instructions and all(part.get("text") != instructions for part in opening):
        recording.fields["instructions"] = instructions
    return recording
