"""Gemini, through Google AI Studio."""

from functools import cache

from google.genai import Client, types

from tarebook.llm.config import Link
from tarebook.llm.messages import Attempt, Request
from tarebook.llm.providers.outcomes import counted, ending

OUTCOMES = {"STOP": "ok", "MAX_TOKENS": "cut_off"} | dict.fromkeys(
    ("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII"), "blocked"
)


@cache
def client(link: Link, timeout: float) -> Client:
    options = types.HttpOptions(
        base_url=link.url,
        timeout=round(timeout * 1000),
        retry_options=types.HttpRetryOptions(attempts=1),
    )
    # The environment can switch the SDK to Vertex AI, which has no free tier.
    return Client(vertexai=False, api_key=link.key, http_options=options)


def send(sdk: Client, link: Link, request: Request) -> Attempt:
    config = types.GenerateContentConfig(
        max_output_tokens=request.max_tokens,
        response_modalities=["TEXT"],  # other output has other prices
        response_mime_type="application/json" if request.schema else None,
        response_json_schema=request.json_schema,
        automatic_function_calling=types.AutomaticFunctionCallingConfig(disable=True),
    )
    response = sdk.models.generate_content(model=link.model, contents=request.text, config=config)
    used = response.usage_metadata or types.GenerateContentResponseUsageMetadata()
    tokens = counted(
        input=used.prompt_token_count,
        output=(used.candidates_token_count or 0) + (used.thoughts_token_count or 0),
        thinking=used.thoughts_token_count,
        cache_read=used.cached_content_token_count,
    )
    if response.prompt_feedback and (blocked := response.prompt_feedback.block_reason):
        outcome, why = "blocked", f"the provider refused the prompt ({blocked.name})"
    else:
        reason = response.candidates[0].finish_reason if response.candidates else None
        outcome, why = ending(reason.name if reason else None, OUTCOMES, request.max_tokens)
    text = "".join(part.text or "" for part in response.parts or () if not part.thought)
    return Attempt(outcome, why, text, tokens, model=response.model_version or "")
