"""A shop's catalogue: offers are read only through a view, and reviews only through a $lookup."""

from datetime import datetime

from benchmarks.applications.application import Application, Mix, history, now
from shardlab.common.connections import Document

_PRODUCTS, _SELLERS_EACH, _CATEGORIES = 3000, 3, 60


class Catalogue(Application):
    requests = 1800

    def load(self) -> None:
        self.db.products.create_index(["category", ("rating", -1)])
        self.db.offers.create_index(["sku", "seller"], unique=True)
        self.db.reviews.create_index(["sku", ("written", -1)])
        offers = {"from": "offers", "localField": "_id", "foreignField": "sku", "as": "offers"}
        self.db.create_collection("product_pages", viewOn="products", pipeline=[{"$lookup": offers}])
        self.db.products.insert_many(map(self._product, range(_PRODUCTS)))
        self.db.offers.insert_many(
            _offer(product, place) | {"cents": self.random.randrange(100, 50_000)}
            for product in range(_PRODUCTS)
            for place in range(_SELLERS_EACH)
        )
        self.db.reviews.insert_many(map(self._review, history(10_000, days=700)))

    def mix(self) -> Mix:
        return {self.page: 50, self.reviews: 22, self.browse: 8, self.reprice: 15, self.review: 5}

    def page(self) -> None:
        self.db.product_pages.find_one({"_id": _sku(self.popular(_PRODUCTS))})

    def reviews(self) -> None:
        join = {"from": "reviews", "localField": "_id", "foreignField": "sku", "as": "reviews"}
        newest = {"pipeline": [{"$sort": {"written": -1}}, {"$limit": 10}]}
        product = {"_id": _sku(self.popular(_PRODUCTS))}
        list(self.db.products.aggregate([{"$match": product}, {"$lookup": join | newest}]))

    def browse(self) -> None:
        category = {"category": f"category-{self.popular(_CATEGORIES)}"}
        list(self.db.products.find(category, {"title": 1}).sort("rating", -1).limit(20))

    def reprice(self) -> None:
        offer = _offer(self.random.randrange(_PRODUCTS), self.random.randrange(_SELLERS_EACH))
        self.db.offers.update_one(offer, {"$set": {"cents": self.random.randrange(100, 50_000)}})

    def review(self) -> None:
        self.db.reviews.insert_one(self._review(now()))

    def _product(self, number: int) -> Document:
        return {
            "_id": _sku(number),
            "title": self.text(4),
            "description": self.text(60),
            "category": f"category-{self.random.randrange(_CATEGORIES)}",
            "rating": round(self.random.uniform(1, 5), 1),
        }

    def _review(self, written: datetime) -> Document:
        review = {"_id": self.object_id(written), "sku": _sku(self.popular(_PRODUCTS)), "written": written}
        return review | {"stars": self.random.randint(1, 5), "text": self.text(30)}


def _sku(number: int) -> str:
    return f"SKU-{number:06}"


def _offer(product: int, place: int) -> Document:
    return {"sku": _sku(product), "seller": f"seller-{(product * 7 + place) % 150}"}
