"""The page of a potential's physical properties."""

from functools import partial

from potfit.properties.values import Properties, Value
from potfit.report.contents import Picture
from potfit.report.figures import png_of
from potfit.support.tables import Column, Table, render
from potfit.support.wording import capitalized


def properties_page(found: Properties) -> str:
    from potfit.plots import property_curve

    pictures = [
        Picture(_caption(own), png_of(partial(property_curve, own)))
        for own in found.values()
        if own.x is not None or own.names
    ]
    lists = {_caption(own): _entries(own) for own in found.values() if own.x is None and own.names}
    return render("report/properties.html", found=found, pictures=pictures, lists=lists)


def _caption(own: Value) -> str:
    return ", ".join(
        filter(None, [capitalized(own.name), own.remark, "uncertain" * bool(own.uncertain)])
    )


def _entries(own: Value) -> Table:
    theirs = [None] * len(own.names) if own.reference is None else own.reference
    columns = {
        "name": Column("", str, True),
        "value": Column(f"value, {own.unit}", "{:.5g}".format),
        "reference": Column("reference", "{:.5g}".format),
    }
    rows = zip(own.names, own.value, theirs, strict=True)
    return Table((dict(zip(columns, row, strict=True)) for row in rows), columns)
