// For all of the project's JavaScript. Run ESLint from the top of the repository, with `--config`.

import js from "@eslint/js";
import globals from "globals";

export default [js.configs.recommended, { languageOptions: { globals: globals.browser } }];
