"""For a process of its own, which must be able to import it."""

from winnow.config.remote import RemoteConfig
from winnow.errors import BudgetSpent
from winnow.remote.ledger import Ledger


def spend_all(account):
    ledger = Ledger(account, RemoteConfig())
    while not isinstance(hold := ledger.start_call(10, 10), BudgetSpent):
        if hold is not None:
            ledger.settle(hold, 10, 5)
            ledger.end_call()
    ledger.close()
