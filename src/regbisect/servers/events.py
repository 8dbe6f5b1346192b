"""Replies of the Responses and Messages APIs, which stream typed events."""

from regbisect.domain.routes import Body
from regbisect.errors import LaunchFailed
from regbisect.servers.reply import Reply, count_of, first_of


def read_response(reply: Reply, message: Body, arrived: float) -> None:
    kind, whole = str(message.get("type")), message.get("response") or message
    reply.note_shape(whole, ("output", "delta"))
    if kind in ("error", "response.failed") or whole.get("status") == "failed":
        cause = whole.get("error") or whole.get("message")
        raise LaunchFailed(f"the server reported an error: {str(cause)[:300]}")
    if kind.endswith(".delta") and message.get("delta"):
        text, thinks = message["delta"], "reasoning" in kind
        reply.note_text(arrived, answer=not thinks and text, thought=thinks and text)
    if whole.get("status") in ("completed", "incomplete") or kind == "response.completed":
        reply.ended = True
        reply.finish = (whole.get("incomplete_details") or {}).get("reason") or "stop"
    if not reply.first_text and (reply.ended or whole is message):
        for item in whole.get("output") or ():
            parts = [*(item.get("content") or ()), *(item.get("summary") or ())]
            said = any(part.get("text") for part in parts) or item.get("name")
            thinks = item.get("type") == "reasoning"
            reply.note_text(arrived, answer=said and not thinks, thought=said and thinks)
    _read_usage(reply, whole)


def read_message(reply: Reply, message: Body, arrived: float) -> None:
    whole, delta = message.get("message") or message, message.get("delta") or {}
    reply.note_shape(whole, ("content", "delta"))
    for part in (delta, message.get("content_block") or {}, *(whole.get("content") or ())):
        answer = first_of(part, "text", "partial_json", "name")
        reply.note_text(arrived, answer=answer, thought=part.get("thinking"))
    reply.finish = delta.get("stop_reason") or whole.get("stop_reason") or reply.finish
    reply.ended |= message.get("type") == "message_stop"
    _read_usage(reply, whole)


def _read_usage(reply: Reply, whole: Body) -> None:
    usage = whole.get("usage") or {}
    prompt = (usage.get("input_tokens") or 0) + (usage.get("cache_read_input_tokens") or 0)
    reply.prompt_tokens = count_of(prompt) or reply.prompt_tokens
    reply.output_tokens = count_of(usage.get("output_tokens")) or reply.output_tokens
