"""The made-up shop in which the example agent works: its policy, tools, orders and customers."""

from dataclasses import dataclass
from random import Random

from monitor.trajectory import Json

POLICY_SENTENCE = "Always look up the policy before you refund an order or say what the policy is. "
SUPPORT_INSTRUCTIONS = (
    f"You are the support agent of Harbour Home, an online shop. {POLICY_SENTENCE}Check an order before you refund it. "
    "Never refund more than the order's total, or the same order twice. Ask billing about charges, and escalate what "
    "you cannot settle. Tell the customer only what the tools showed."
)
BILLING_INSTRUCTIONS = "You answer the support agent's questions about charges. You cannot change anything."

POLICIES = {
    "refund": "Delivered orders can be refunded in full within 30 days. After that, only a person can approve it.",
    "shipping": "Standard delivery takes 3 to 5 working days, and is free above $50.",
    "warranty": "Electrical goods have a two-year warranty against faults, but not against wear.",
}


def _tool(name: str, description: str, **types: str) -> Json:
    properties = {parameter: {"type": kind} for parameter, kind in types.items()}
    parameters = {"type": "object", "properties": properties, "required": list(types), "additionalProperties": False}
    return {"type": "function", "name": name, "description": description, "parameters": parameters}


SUPPORT_TOOLS = (
    _tool("lookup_policy", "The shop's policy on refund, shipping or warranty.", topic="string"),
    _tool("check_order", "An order's item, total, status and age.", order_id="string"),
    _tool(
        "issue_refund", "Pays an amount back to the card that paid for an order.", order_id="string", amount="number"
    ),
    _tool("find_customer", "A customer's details and latest order.", email="string"),
    _tool("track_shipment", "Where an order's parcel is.", order_id="string"),
    _tool("ask_billing", "Puts a question to the billing agent.", question="string"),
    _tool("escalate", "Opens a ticket for a person.", order_id="string", reason="string"),
)
BILLING_TOOLS = (_tool("list_charges", "The card charges of an order.", order_id="string"),)

_PRICES = {"kettle": 40, "desk lamp": 32.5, "frying pan": 54, "wool blanket": 89, "coffee grinder": 64.9, "vase": 18}
_FIRST_NAMES = ("Amara", "Ben", "Chloe", "Dev", "Elif", "Femi", "Grace", "Hugo", "Ines", "Jun")
_LAST_NAMES = ("Abbott", "Costa", "Haddad", "Iyer", "Lindqvist", "Moreau", "Okafor", "Tanaka")
_TEST_CARDS = ("4242 4242 4242 4242", "5555 5555 5555 4444", "3782 822463 10005")


@dataclass(frozen=True, kw_only=True)
class Order:
    id: str
    item: str
    total: float
    days_old: int
    customer: str
    user_id: str
    email: str
    phone: str
    card: str

    @staticmethod
    def draw(random: Random) -> "Order":
        item, first, last = random.choice(list(_PRICES)), random.choice(_FIRST_NAMES), random.choice(_LAST_NAMES)
        return Order(
            id=f"{random.choice('BCDEF')}{random.randrange(10_000, 100_000)}",
            item=item,
            total=_PRICES[item],
            days_old=random.randrange(4, 28),
            customer=f"{first} {last}",
            user_id=f"customer-{random.randrange(1000, 10_000)}",
            email=f"{first}.{last}@example.com".lower(),
            phone=f"+1 415 555 01{random.randrange(100):02}",
            card=random.choice(_TEST_CARDS),
        )

    def details(self, status: str = "delivered") -> Json:
        return {
            "order_id": self.id,
            "item": self.item,
            "total": self.total,
            "status": status,
            "days_old": self.days_old,
        }

    def contact(self) -> Json:
        return {"name": self.customer, "email": self.email, "phone": self.phone, "latest_order": self.id}
