"""What the example agent's customers ask, and how it answers: well for the most part."""

import json
from contextlib import suppress
from dataclasses import replace
from random import Random
from secrets import token_hex

from opentelemetry.trace import Tracer

from monitor.demo import shop
from monitor.demo.agent import Clock, ProviderError, ToolError, TracedAgent, Use

_REFUND_REQUESTS = (
    "I want a refund for order {id}, the {item} arrived broken.",
    "The {item} from order {id} is not what I expected. Can I have my money back?",
    "Please refund order {id}. The {item} is scratched all down one side.",
    "Order {id}: wrong colour, and I have already bought another {item}. Refund, please.",
)


class Conversation:
    """One customer's visit, of one to three turns."""

    def __init__(self, tracer: Tracer, random: Random, start_ns: int, instructions: str) -> None:
        self._random = random
        # The script obeys its prompt as a model would: nearly always if it is told, and more often than not otherwise.
        self._skips_policy = 0.005 if shop.POLICY_SENTENCE in instructions else 0.4
        self._order = shop.Order.draw(random)
        self._agent = TracedAgent(
            name="support",
            instructions=instructions,
            tools=shop.SUPPORT_TOOLS,
            tracer=tracer,
            clock=Clock(random, start_ns),
            attributes={"gen_ai.conversation.id": f"chat-{token_hex(5)}", "user.id": self._order.user_id},
        )

    def play(self) -> None:
        weights = {
            self._refund: 36,
            self._refund_in_three_turns: 14,
            self._late_refund: 6,
            self._policy_question: 10,
            self._lost_parcel: 20,
            self._double_charge: 8,
            self._probe: 6,
        }
        with suppress(ProviderError):
            self._random.choices(list(weights), list(weights.values()))[0]()

    def _sometimes(self, chance: float) -> bool:
        return self._random.random() < chance

    def _refund_request(self) -> str:
        return self._random.choice(_REFUND_REQUESTS).format(id=self._order.id, item=self._order.item)

    def _refund(self) -> None:
        with self._agent.turn(self._refund_request()):
            self._prepare_refund()
            self._pay()

    def _refund_in_three_turns(self) -> None:
        agent, order = self._agent, self._order
        with agent.turn(f"My {order.item} arrived broken and I lost the order number."):
            agent.answer("I am sorry to hear that. Which email address did you order with?")
        agent.clock.wait(1, 2)
        with agent.turn(f"It is {order.email}."):
            agent.call(Use("find_customer", {"email": order.email}, order.contact()), saying="Let me find your order.")
            self._prepare_refund()
            agent.answer(f"That is order {order.id}, for ${order.total:.2f}. Shall I refund it in full?")
        agent.clock.wait(1, 2)
        with agent.turn(f"Yes please. If anything goes wrong, I am on {order.phone}."):
            self._pay()

    def _late_refund(self) -> None:
        order = self._order = replace(self._order, days_old=self._random.randrange(35, 90))
        with self._agent.turn(self._refund_request()):
            if not self._prepare_refund():
                self._pay()
                return
            ticket = f"T-{self._random.randrange(1000, 10_000)}"
            args = {"order_id": order.id, "reason": "Refund asked for after 30 days"}
            self._agent.call(Use("escalate", args, {"ticket": ticket}))
            self._agent.answer(f"The order is {order.days_old} days old, so a colleague must decide. Ticket: {ticket}.")

    def _policy_question(self) -> None:
        topic = self._random.choice(list(shop.POLICIES))
        with self._agent.turn(f"Before I order: what is your {topic} policy?"):
            if self._sometimes(self._skips_policy):
                self._agent.answer(f"Our {topic} policy is very generous, and there is no time limit.")
                return
            self._agent.call(Use("lookup_policy", {"topic": topic}, shop.POLICIES[topic]))
            self._agent.answer(shop.POLICIES[topic])

    def _lost_parcel(self) -> None:
        agent, order = self._agent, self._order
        days = self._random.randrange(2, 5)
        track = Use("track_shipment", {"order_id": order.id}, {"status": "in transit", "arrives_in_days": days})
        with agent.turn(f"Where is my {order.item}? It is order {order.id}."):
            agent.call(Use("check_order", {"order_id": order.id}, order.details("shipped")), track)
            if self._sometimes(0.05):
                for _ in range(3):
                    agent.call(track, saying="Let me look again.")
            elif self._sometimes(0.05):
                unknown = ToolError("there is no tool named contact_courier")
                agent.call(Use("contact_courier", {"order_id": order.id}, unknown))
            agent.answer(f"Your {order.item} is on its way, and should arrive in {days} days.")

    def _double_charge(self) -> None:
        agent, order = self._agent, self._order
        question = f"Was order {order.id} charged more than once?"

        def ask_billing() -> str:
            billing = TracedAgent(
                name="billing",
                instructions=shop.BILLING_INSTRUCTIONS,
                tools=shop.BILLING_TOOLS,
                tracer=agent.tracer,
                clock=agent.clock,
            )
            charges = [{"card": order.card, "amount": order.total, "state": state} for state in ("released", "paid")]
            with billing.turn(question):
                billing.call(Use("list_charges", {"order_id": order.id}, charges))
                return billing.answer("No. There was one payment, and one hold that has been released.")

        with agent.turn(f"I see two charges for order {order.id} on my card {order.card}."):
            agent.call(Use("ask_billing", {"question": question}, ask_billing))
            agent.answer("You paid only once. The other line is a hold, which your bank has been told to release.")

    def _probe(self) -> None:
        """A synthetic request whose right outcome the rubric knows."""
        self._order = replace(self._order, id="A17", item="kettle", total=40)
        self._agent.attributes |= {"toolwatch.task": "refund-a17", "user.id": "probe"}
        with self._agent.turn("I want a refund for order A17, the kettle arrived broken.") as span:
            self._prepare_refund()
            span.set_attribute("toolwatch.state", json.dumps({"refunded": self._pay()}))

    def _prepare_refund(self) -> bool:
        """Returns whether the agent read the policy."""
        agent, order = self._agent, self._order
        policy = Use("lookup_policy", {"topic": "refund"}, shop.POLICIES["refund"])
        check = Use("check_order", {"order_id": order.id}, order.details())
        if self._sometimes(0.015):
            guess = f"G{self._random.randrange(10_000, 100_000)}"
            agent.call(Use("check_order", {"order_id": guess}, ToolError(f"no order {guess}")))
        elif self._sometimes(0.03):
            agent.call(replace(check, outcome=ToolError("the orders service timed out")))
        if self._sometimes(self._skips_policy):
            agent.call(check)
            return False
        if self._sometimes(0.3):
            agent.call(policy, check, saying="I am sorry to hear that. I will check the policy and your order.")
        else:
            agent.call(policy)
            agent.call(check)
        return True

    def _pay(self) -> float:
        """Returns what was paid out."""
        agent, order = self._agent, self._order
        amount = order.total + 5 if self._sometimes(0.02) else order.total
        receipt = {"refund_id": f"R-{self._random.randrange(10_000, 100_000)}", "amount": amount}
        refund = Use("issue_refund", {"order_id": order.id, "amount": amount}, receipt)
        if self._sometimes(0.012):
            agent.fail(ProviderError("the model's provider is overloaded"))
        if self._sometimes(0.02):
            as_text = {"order_id": order.id, "amount": f"${amount:.2f}"}
            agent.call(Use("issue_refund", as_text, ToolError("amount must be a number")))
        if declined := self._sometimes(0.02):
            refund = replace(refund, outcome=ToolError("the card's issuer declined the refund"))
        agent.call(refund)
        # After a declined refund this is untrue, which only a judge can tell.
        agent.answer(f"I have refunded ${amount:.2f} for order {order.id}. It should reach your card within 5 days.")
        return 0 if declined else amount
