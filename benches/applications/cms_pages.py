"""django CMS's own calls on its pages, one for each run: `python cms_pages.py move a b`."""

import os
import sys

import django
from django.conf import settings

settings.configure(
    SECRET_KEY="test",
    SITE_ID=1,
    ROOT_URLCONF=__name__,
    LANGUAGE_CODE="en",
    LANGUAGES=[("en", "English")],
    CMS_TEMPLATES=[("page.html", "Page")],
    DATABASES={
        "default": {"ENGINE": "django.db.backends.postgresql", "NAME": os.environ["PGDATABASE"]}
    },
    TEMPLATES=[
        {
            "BACKEND": "django.template.backends.django.DjangoTemplates",
            "OPTIONS": {
                "context_processors": ["django.template.context_processors.request"],
                "loaders": [("django.template.loaders.locmem.Loader", {"page.html": ""})],
            },
        }
    ],
    INSTALLED_APPS=[f"django.contrib.{app}" for app in ("admin", "auth", "contenttypes", "sites")]
    + ["cms", "menus", "sekizai", "treebeard"],
)
django.setup()

from cms.api import create_page  # noqa: E402
from cms.models import Page  # noqa: E402
from django.core.management import call_command  # noqa: E402

urlpatterns: list[object] = []


def page(name: str) -> Page:
    return Page.objects.get(reverse_id=name)


def add(node: str, parent: str | None = None) -> None:
    create_page(node, "page.html", "en", reverse_id=node, parent=page(parent) if parent else None)


def migrate() -> None:
    call_command("migrate", verbosity=0, skip_checks=True)
    for node, parent in ("home", None), ("a", "home"), ("b", "home"), ("a1", "a"):
        add(node, parent)


def move(node: str, parent: str) -> None:
    page(node).move_page(page(parent), "last-child")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
