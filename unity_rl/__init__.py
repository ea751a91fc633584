from unity_rl.wire import import_hook

import_hook.install()
