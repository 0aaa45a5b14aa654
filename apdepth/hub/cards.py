"""Model cards, and the other files of the repository that get published."""

from pathlib import Path

FILES = Path(__file__).parent / "files"
"""Links to `model_cards/`, `spaces/` and the examples, so that a wheel holds them."""


def write_card(folder: Path, text: str) -> None:
    """Write README.md. If its `license_link` is LICENSE, its section "Terms" becomes that file."""
    (folder / "README.md").write_text(text, encoding="utf-8")
    _, heading, rest = text.partition("\n## Terms\n")
    if heading and "\nlicense_link: LICENSE\n" in text:
        (folder / "LICENSE").write_text(rest.partition("\n## ")[0].strip() + "\n", encoding="utf-8")
