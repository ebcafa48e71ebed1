-- Pools of engines that embed, and keys that may use them.

ALTER TABLE pools ADD class text NOT NULL DEFAULT 'generation' CHECK (class IN ('generation', 'embedding'));

-- A key that could call every endpoint still can.
ALTER TABLE keys ALTER scopes SET DEFAULT '{chat,completions,embeddings}';
UPDATE keys SET scopes = scopes || '{embeddings}' WHERE scopes @> '{chat,completions}';
