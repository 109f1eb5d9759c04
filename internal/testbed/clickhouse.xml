<!-- Read by both chDB and the server program. Small pools and no system log tables keep an idle server cheap. -->
<clickhouse>
    <path>{dir}/data/</path>
    <listen_host>127.0.0.1</listen_host>
    <tcp_port>{tcp}</tcp_port>
    <http_port>{http}</http_port>
    <timezone>UTC</timezone>
    <logger><console>1</console><level>warning</level></logger>

    <background_pool_size>4</background_pool_size>
    <background_merges_mutations_concurrency_ratio>8</background_merges_mutations_concurrency_ratio>
    <background_schedule_pool_size>8</background_schedule_pool_size>
    <background_common_pool_size>2</background_common_pool_size>
    <background_fetches_pool_size>1</background_fetches_pool_size>
    <background_move_pool_size>1</background_move_pool_size>

    <users_config>{dir}/config.xml</users_config>
    <access_control_path>{dir}/data/access/</access_control_path>
    <profiles><default/></profiles>
    <quotas><default/></quotas>
    <users>
        <!-- chDB itself runs as this user, and gives no password. -->
        <default>
            <password/>
            <networks><ip>127.0.0.1</ip></networks>
            <profile>default</profile>
            <quota>default</quota>
        </default>
        <rowtide>
            <password>{password}</password>
            <networks><ip>127.0.0.1</ip></networks>
            <profile>default</profile>
            <quota>default</quota>
            <access_management>1</access_management>
        </rowtide>
    </users>
</clickhouse>
