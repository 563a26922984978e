"""The run that a warm start goes on from, and the settings that it hands down."""

from collections.abc import Mapping
from typing import Any

from tagc_dist import storage
from tagc_dist.config import Settings, load_settings
from tagc_dist.data.pairs import Earlier
from tagc_dist.errors import TagcError
from tagc_dist.recommender.saved import MODEL_FILES, MODEL_FOLDER, find_model_directory, load_model

# The stored weights and events mean nothing under other values.
FIXED = (
    *("model.form", "model.dim", "model.latent_dim", "model.tasks", "model.user_table", "graph.layers"),
    *("data.weights", "data.masked"),
)
AS_CHOSEN = ("data.date_order", "model.half_life", "ease.penalty")  # a day's data is too little to choose them on
OF_ONE_LOG = ("data.url", "data.sha256", "data.files", "data.before", "data.valid_from", "data.test_from")


class Parent:
    def __init__(self, location: storage.Location) -> None:
        self.model = load_model(location)
        self.model_directory = find_model_directory(location)

    @property
    def data(self) -> Earlier:
        model = self.model
        return Earlier(model.users, model.items, model.events, model.trained, model.seen, model.settings.data)

    def settings(self, overrides: Mapping[str, Any], preset: str | None, config: storage.Location | None) -> Settings:
        """As it was given them, with these on top."""
        sized = self.model.settings.flat()
        inherited = {key: value for key, value in self.model.origin.given.items() if key not in OF_ONE_LOG}
        settings = load_settings(overrides, preset, config, inherited | {key: sized[key] for key in FIXED + AS_CHOSEN})
        for key, value in settings.flat().items():
            if key in FIXED and value != sized[key]:
                raise TagcError(f"A warm start keeps {key}={sized[key]}. To have {value}, train without --from.")
        return settings

    def list_files(self) -> list[str]:
        return [storage.join(self.model_directory, name) for name in MODEL_FILES]

    def check_out_folder(self, out: storage.Location) -> None:
        """Refuse an `out` that is the earlier model's directory or would replace its files, under any alias."""
        output_directory = storage.absolute(out)
        is_same_directory = storage.is_same_location(self.model_directory, output_directory)
        replaced_files = [storage.join(output_directory, MODEL_FOLDER, name) for name in MODEL_FILES]
        if is_same_directory or storage.find_contained(self.list_files(), replaced_files):
            raise TagcError(
                "--out must differ from --from, so that the earlier model is safe until the new one is whole."
            )
