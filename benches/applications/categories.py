"""django-oscar's own calls on its categories, one for each run: `python categories.py move a b`."""

import os
import sys

import django
import oscar
from django.conf import settings
from oscar import defaults

settings.configure(
    **{name: value for name, value in vars(defaults).items() if name.isupper()},
    SECRET_KEY="test",
    SITE_ID=1,
    ROOT_URLCONF=__name__,
    DATABASES={
        "default": {"ENGINE": "django.db.backends.postgresql", "NAME": os.environ["PGDATABASE"]}
    },
    HAYSTACK_CONNECTIONS={"default": {"ENGINE": "haystack.backends.simple_backend.SimpleEngine"}},
    INSTALLED_APPS=[*oscar.INSTALLED_APPS, "sorl.thumbnail"],
)
django.setup()

from django.core.management import call_command  # noqa: E402
from oscar.apps.catalogue.models import Category  # noqa: E402

urlpatterns: list[object] = []


def migrate() -> None:
    call_command("migrate", verbosity=0, skip_checks=True)
    Category.add_root(name="shop")
    for node, parent in ("a", "shop"), ("b", "shop"), ("a1", "a"):
        Category.objects.get(name=parent).add_child(name=node)


def move(node: str, parent: str) -> None:
    Category.objects.get(name=node).move(Category.objects.get(name=parent), "last-child")


def hide(node: str) -> None:
    category = Category.objects.get(name=node)
    category.is_public = False
    category.save()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
