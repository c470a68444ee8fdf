"""Reading a Google, NumPy or Sphinx docstring."""

import re
from dataclasses import dataclass

import griffe

# Griffe overlooks a Google section that has no blank line above it.
_CRAMPED_SECTION = re.compile(r"(?<=\S\n)(?=(Args|Arguments|Parameters|Returns|Raises):\n)")


@dataclass(frozen=True, slots=True)
class Documentation:
    description: str
    parameters: dict[str, str]


def read_docstring(text: str) -> Documentation:
    """The style that finds the most parameters wins. If none finds any, the text stays whole."""
    # The newline keeps the indent of a docstring that opens with its parameters.
    docstring = griffe.Docstring("\n" + _CRAMPED_SECTION.sub("\n", text))
    parsers = (griffe.parse_google, griffe.parse_numpy, griffe.parse_sphinx)
    readings = [_read(parse(docstring, warnings=False)) for parse in parsers]
    return max(Documentation(text, {}), *readings, key=lambda reading: len(reading.parameters))


def _read(sections: list[griffe.DocstringSection]) -> Documentation:
    parameters = {
        parameter.name: parameter.description.strip()
        for section in sections
        if isinstance(
            section, griffe.DocstringSectionParameters | griffe.DocstringSectionOtherParameters
        )
        for parameter in section.value
    }
    return Documentation("\n\n".join(filter(None, map(_prose, sections))).strip(), parameters)


def _prose(section: griffe.DocstringSection) -> str:
    """What a section tells a model. Those on exceptions and the like are for programmers."""
    match section:
        case griffe.DocstringSectionText():
            return section.value
        case griffe.DocstringSectionAdmonition():
            return f"{section.title}: {section.value.description}"
        case griffe.DocstringSectionExamples():
            return "\n".join(["Examples:", *(text for _, text in section.value)])
        case griffe.DocstringSectionReturns():
            returns = " ".join(item.description for item in section.value).strip()
            return returns and f"Returns: {returns}"
    return ""
