"""What the customer means. A few patterns stand where a classifier or a model would."""

import re

from gridctx.dialog import Intent, Step

INTENTS = {
    "yes": r"^(yes|ok|sure)(,? please)?[.!]?$",  # and nothing else, since it can move money
    "no": r"^no\b",
    "back": r"^(go )?back\b",
    "refund": r"\b(refund|money|order)\b",
}


def recognise(step: Step) -> Intent:
    text = step.text.lower()
    order = find_one(r"\b[a-z]\d\d\b(?!@)", text)
    slots = {
        "email": find_one(r"[\w.+-]{1,64}@[\w.-]{0,250}\w", text),
        "order": order and order.upper(),
        # These count only as the answer to their own question.
        "code": find_one(r"\b\d{6}\b", text) if "code" in step.missing else None,
        "method": find_one(r"\b(?:card|credit)\b", text) if "method" in step.missing else None,
        "reason": step.text if "reason" in step.missing else None,
    }
    return Intent(next((name for name in step.intents if re.search(INTENTS[name], text)), None), slots)


def find_one(pattern: str, text: str) -> str | None:
    """Return the match, unless there is none or the text names several."""
    found = set(re.findall(pattern, text))
    return found.pop() if len(found) == 1 else None
