"""Fills the pages' templates, which escape whatever they are given."""

import jinja2

from nearkin.report import text


def render(name: str, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("nearkin.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(name).render(text=text, **values)
