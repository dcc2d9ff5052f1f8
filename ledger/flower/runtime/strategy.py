"""The strategy for an existing Flower app."""

from collections.abc import Callable

from flwr.app import ArrayRecord, ConfigRecord, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg, Result

from fl_core.errors import InputError
from ledger.flower.runtime.mod import as_arrays
from ledger.flower.runtime.superlink import FederationGrid


class LedgerStrategy(FedAvg):
    """Takes FedAvg's place. Evaluation is as in FedAvg; who trains, and what is admitted, follow genesis."""

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord,
        num_rounds: int = 3,
        timeout: float = 3600,
        train_config: ConfigRecord | None = None,
        evaluate_config: ConfigRecord | None = None,
        evaluate_fn: Callable[[int, ArrayRecord], MetricRecord | None] | None = None,
    ) -> Result:
        """Goes on from the ledger's last round. The weights in genesis replace `initial_arrays`."""
        if not isinstance(grid, FederationGrid):
            raise InputError(
                "this app keeps a ledger; start it with `ledger federation run RUN --app FOLDER`"
            )
        host, result = grid.host, Result()
        if num_rounds != (planned := host.chain.genesis.rules.rounds):
            raise InputError(f"the app asks for {num_rounds} rounds, and the members accepted {planned}")
        if (self.arrayrecord_key, self.configrecord_key) != ("arrays", "config"):
            raise InputError(
                "LedgerStrategy sends its records under the keys arrays and config, and no others"
            )
        grid.train_config, frozen = train_config, host.frozen()

        def evaluate_here() -> None:
            result.arrays = as_arrays(host.coordinator.model(), frozen)
            if evaluate_fn and (metrics := evaluate_fn(host.chain.rounds, result.arrays)):
                result.evaluate_metrics_serverapp[host.chain.rounds] = metrics

        evaluate_here()
        while block := host.play():
            evaluate_here()
            config = evaluate_config or ConfigRecord()
            if messages := list(self.configure_evaluate(block.round, result.arrays, config, grid)):
                replies = grid.send_and_receive(messages, timeout=timeout)
                if metrics := self.aggregate_evaluate(block.round, replies):
                    result.evaluate_metrics_clientapp[block.round] = metrics
        return result
