from flwr.app import ArrayRecord, ConfigRecord, Context
from flwr.serverapp import Grid, ServerApp

from clinic.model import make_model
from ledger.flower import LedgerStrategy  # ledger

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    strategy = LedgerStrategy(fraction_evaluate=1.0)  # ledger
    result = strategy.start(
        grid=grid,
        initial_arrays=ArrayRecord(make_model().state_dict()),
        num_rounds=int(context.run_config["rounds"]),
        train_config=ConfigRecord({"lr": context.run_config["learning-rate"]}),
    )
    for number, metrics in result.evaluate_metrics_clientapp.items():
        print(f"round {number}: the members' own accuracy is {metrics['accuracy']:.1%}")
