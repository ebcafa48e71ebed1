// Node's agent clients against the simulated engine, with default settings apart from URL, key and model.

import "./responses_api.js";
import "./messages_api.js";
import "./frameworks.js";
import "./self_service.js";
