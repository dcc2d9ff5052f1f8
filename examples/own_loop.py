import torch

import ledger

y = (x := torch.randn(900, 8))[:, :3].argmax(1)
with ledger.start("run", {"ana": 300, "ben": 300}, (x[600:], y[600:]), rounds=5, budget="1000") as run:
    for _ in run.rounds:
        models = {name: run.model() for name in run.invited}
        for model, rows in zip(models.values(), (slice(0, 300), slice(300, 600)), strict=True):
            torch.nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
            torch.optim.SGD(model.parameters(), lr=0.5).step()
        print(run.record({name: model.state_dict() for name, model in models.items()}))
print(ledger.verify("run").verdict, {payee.id: payee.amount_minor for payee in ledger.payouts("run").payees})
