"""python cacheops_shop.py URL [TRAFFIC]: reads a price through django-cacheops, changes it, and reads it again.

It prints both prices. With TRAFFIC it first keeps the query busy, checks the prices itself, and prints the visits.
It is a program of its own because cacheops patches Django for the whole process.
"""

import json
import sys
import tempfile
import threading
import time

import django
from busy_key import read_steadily
from django.conf import settings
from django.db import connection, models
from django.db.backends.signals import connection_created
from django.dispatch import receiver

traffic = json.loads(sys.argv[2]) if sys.argv[2:] else {}
folder = tempfile.TemporaryDirectory()
visit = threading.local()

settings.configure(
    INSTALLED_APPS=["cacheops"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": f"{folder.name}/shop"}},
    CACHEOPS_REDIS=sys.argv[1],
    CACHEOPS={"cacheops.*": {"ops": "all", "timeout": traffic.get("ttl", 60)}},
)
django.setup()


class Product(models.Model):
    price = models.IntegerField()

    class Meta:
        app_label = "cacheops"  # The only installed application.


def slow_visit_number():
    time.sleep(traffic["load"])
    return visit.number


@receiver(connection_created)
def add_sql_function(connection, **_):
    connection.connection.create_function("slow_visit_number", 0, slow_visit_number)


def read_slowly(number):
    visit.number = number
    loader = models.Func(function="slow_visit_number", output_field=models.IntegerField())
    return Product.objects.annotate(loader=loader).get(pk=product.pk)


def prices_around_a_change(read):
    before = read().price
    product.price = 20
    product.save()
    return before, read().price


with connection.schema_editor() as editor:
    editor.create_model(Product)
created = [Product.objects.create(price=10) for _ in range(4)]
product = created[0]
if traffic:
    visits = read_steadily(lambda number: read_slowly(number).loader, traffic)
    assert prices_around_a_change(lambda: read_slowly(-1)) == (10, 20)
    print(json.dumps(visits))
else:
    for each in created:
        Product.objects.get(pk=each.pk)
    print(*prices_around_a_change(lambda: Product.objects.get(pk=product.pk)))
